// What `doctor` reads from a node in addition to the survey. To add a source, add one entry to SOURCES. Checks can then
// use it, `ledger snapshot` saves it, `--snapshot` replays it, and `watch` notices when it changes. Nothing here
// writes.

import { dirname } from "node:path";
import * as z from "zod/mini";
import { familySchema } from "../cni/address.ts";
import { cacheFileSchema, leaseFileSchema } from "../cni/attachment.ts";
import { readCacheFiles } from "../cni/cache.ts";
import { forwardSchema, hasStickyFlows, hostPortSchema } from "../cni/ports.ts";
import { MODES } from "../cni/settings.ts";
import { attemptAsync, okValue, type ReadingsOf, type Result } from "../host/failure.ts";
import { statesUnder } from "../host/files.ts";
import { type Infer, maybeText, readingOf, texts } from "../host/schema.ts";
import { isNearlyFull } from "../netfilter/chains.ts";
import { readConntrackTable } from "../netfilter/conntrack.ts";
import { portHolderSchema, readPortHolders, readServers } from "../runtimes/port-holders.ts";
import { runtimeStatusSchema } from "../runtimes/status.ts";
import { readProxyRules } from "../services/read-rules.ts";
import { backendSchema } from "../store/record.ts";
import { watchedMode } from "../store/store.ts";
import type { CommandEnv } from "../sweep/env.ts";
import { iptablesModeOfRuntime, readForRepair } from "../sweep/missing.ts";
import { surveyNode } from "../sweep/survey.ts";
import type { Netfilter } from "../trace/listed.ts";
import { liveRequests } from "../trace/requests.ts";
import { hasProxyRules, isLeftToCilium } from "../trace/without-rules.ts";
import { portRuleKey, withheldPorts } from "../verdict/port-rules.ts";
import { repairReadingsSchema } from "../verdict/repair.ts";
import type { Survey } from "../verdict/survey.ts";
import { hostPidsOf } from "../verdict/survey.ts";
import { forwardsOf } from "../writers/rules.ts";
import {
  networkModeSchema,
  networkSchema,
  nodeConfigSchema,
  pluginSearchSchema,
  readConfig,
  readLeasesByNetwork,
  readModes,
  readNetworks,
  readOutdatedChains,
  searchPlugins,
} from "./config.ts";
import { findFailedStarts } from "./failed-starts.ts";
import { findPinnedFlows } from "./flows.ts";
import { findBareMasquerades, nativeRulesSchema, readNativeRules } from "./rules.ts";
import { askSandboxNetworks } from "./sandboxes.ts";
import { type TracedPort, type Traces, takeTraces } from "./traces.ts";

interface SourceContext {
  env: CommandEnv;
  survey: Survey;
  netfilter(): Netfilter;
  paths: TracedPort[];
  /** If false, the sources that can only lead to a note are skipped. */
  withNotes?: boolean;
}

interface Source<Value> {
  /** Defines the value's type, and selects what a snapshot file holds of it. */
  schema(): z.ZodMiniType<Value>;
  read(context: SourceContext): NoInfer<Value> | Promise<NoInfer<Value>>;
  isSkipped?(context: SourceContext): boolean;
  /** For `watch`: a cheaper value that changes whenever the reading would. Without it, the source is read again. */
  changeToken?(context: SourceContext): unknown;
}

const source = <Value>(declared: Source<Value>) => declared;

/** The change token of a source that changes only with the rules or the evidence, which have their own tokens. */
const changesWithSurvey = () => undefined;

export const SOURCES = {
  /** By `portRuleKey`, the ports whose pods have left since the survey. */
  departed: source({ schema: texts, read: findDeparted, changeToken: changesWithSurvey }),
  repair: source({
    schema: repairReadingsSchema,
    read: ({ env, survey }) => readForRepair(env, survey),
    changeToken: changesWithSurvey,
  }),
  pinnedFlows: source({
    schema: () => z.array(forwardSchema()),
    read: ({ env, survey, netfilter }) => findPinnedFlows(env, survey, netfilter),
    // A flow gets pinned only when a pod or a rule comes or goes, and scanning all flows is the costliest reading. But a
    // legacy table does not show that a rule was absent for a moment, so there the flows of a UDP or SCTP port are scanned.
    changeToken: ({ env, survey, netfilter }) => hasLegacyStickyPort(survey) && findPinnedFlows(env, survey, netfilter),
  }),
  conntrackTable: source({
    schema: () => z.optional(z.object({ count: z.number(), limit: z.number() })),
    read: readConntrackTable,
    changeToken: () => [readConntrackTable()].find(isNearlyFull),
  }),
  config: source({ schema: nodeConfigSchema, read: ({ env, survey }) => readConfig(env, survey) }),
  /** The rules of portmap's shared chain that masquerade every packet. */
  bareMasquerades: source({
    schema: () => z.array(z.object({ backend: backendSchema(), family: familySchema(), position: z.int() })),
    read: ({ survey }) => findBareMasquerades(survey),
  }),
  nativeRules: source({ schema: () => z.array(nativeRulesSchema()), read: ({ survey }) => readNativeRules(survey) }),
  networks: source({
    schema: () => z.array(networkSchema()),
    read: ({ env, survey }) => readNetworks(survey, env.cni().chains),
  }),
  /** By network, the lease files in that network's directory. */
  leaseFiles: source({
    schema: () => z.record(z.string(), z.array(leaseFileSchema())),
    read: ({ env, survey }) => readLeasesByNetwork(env, survey),
  }),
  resultFiles: source({
    schema: () => z.array(cacheFileSchema()),
    read: ({ env }) => readCacheFiles(env.settings.cacheDirs),
    // If the cache cannot be read, the survey has already reported that.
    isSkipped: ({ survey }) => !survey.facts.evidence.cache?.ok,
  }),
  plugins: source({
    schema: () => z.array(pluginSearchSchema()),
    read: ({ env, survey }) => searchPlugins(env, survey),
  }),
  /** The networks for which a runtime has loaded a different `ledger` entry than the file has. */
  outdatedChains: source({
    schema: () => z.array(z.object({ runtime: runtimeStatusSchema(), network: z.string() })),
    read: ({ env }) => readOutdatedChains(env),
  }),
  tools: source({
    schema: () => z.object({ path: texts(), installed: texts() }),
    read: ({ env: { programs } }) => ({ path: programs.path, installed: ["iptables", "nft"].filter(programs.find) }),
    // A directory changes when a companion such as iptables-restore is replaced.
    changeToken: ({ env: { programs } }) =>
      ["iptables", "nft"]
        .flatMap((name) => programs.find(name) ?? [])
        .flatMap((tool) => [...statesUnder(tool), ...statesUnder(dirname(tool))]),
  }),
  /** The iptables mode that the runtime uses, if it is known. */
  iptablesMode: source({
    schema: maybeText,
    read: ({ env, survey }) => iptablesModeOfRuntime(env, survey),
    changeToken: changesWithSurvey,
  }),
  watchedMode: source({
    schema: () => z.optional(z.enum(MODES)),
    read: ({ env }) => watchedMode(env.store, env.dataplane.now())?.mode,
  }),
  modes: source({ schema: () => z.array(networkModeSchema()), read: ({ env, survey }) => readModes(env, survey) }),
  /** By sandbox ID, the network status of each CRI sandbox that has no record, cached result, lease or rule. */
  sandboxNetworks: source({
    schema: () => z.record(z.string(), readingOf(z.object({ onHostNetwork: z.boolean(), address: z.string() }))),
    read: ({ survey }) => askSandboxNetworks(survey),
    changeToken: changesWithSurvey,
  }),
  hasKubeProxy: source({
    schema: z.boolean,
    read: async ({ netfilter }) => (await netfilter().settle([netfilter().ruleset], hasProxyRules)).includes(true),
    isSkipped: ({ withNotes, survey }) => !withNotes || !survey.facts.cache.some(isLeftToCilium),
  }),
  listeners: source({
    schema: () => z.array(hostPortSchema()),
    read: ({ survey }) => readServers(hostPidsOf(survey)),
    isSkipped: ({ withNotes }) => !withNotes,
  }),
  /** The IDs of the sandboxes that failed to start lately. */
  failedStarts: source({
    schema: texts,
    read: ({ env, survey }) => findFailedStarts(env, survey),
    isSkipped: ({ survey }) => !survey.judgements.some((judgement) => withheldPorts(judgement).length > 0),
  }),
  portHolders: source({
    schema: () => z.array(portHolderSchema()),
    read: ({ survey, withNotes }) => readPortHolders(hostPidsOf(survey), withNotes),
  }),
};

export type SourceValues = { [Name in keyof typeof SOURCES]: Infer<(typeof SOURCES)[Name]["schema"]> };

export type SnapshotValues = SourceValues & Traces;

/** The whole input of a diagnosis. */
export interface Snapshot extends ReadingsOf<SnapshotValues> {
  survey: Survey;
}

/** Reads all sources, or only those named in `only`. */
export async function readSources(context: SourceContext, only?: string[]): Promise<ReadingsOf<SourceValues>> {
  const readings: Record<string, Result<unknown>> = {};
  for (const [name, { read }] of sourcesFor(context))
    if (only?.includes(name) ?? true) readings[name] = await attemptAsync(() => read(context));
  return readings;
}

/** One change token for each source. */
export async function sourceTokens(context: SourceContext): Promise<unknown[]> {
  const tokens = [];
  for (const [, { read, changeToken = read }] of sourcesFor(context)) tokens.push(await changeToken(context));
  return tokens;
}

export async function takeSnapshot(
  context: Omit<SourceContext, "paths">,
  proxyRules = () => readProxyRules(context.env.programs),
): Promise<Snapshot> {
  const { survey, netfilter } = context;
  const traces = await takeTraces(survey, netfilter, proxyRules);
  return { survey, ...traces, ...(await readSources({ ...context, paths: okValue(traces.paths) ?? [] })) };
}

const sourcesFor = (context: SourceContext) =>
  Object.entries<Source<unknown>>(SOURCES).filter(([, { isSkipped }]) => !isSkipped?.(context));

/** The rules are traced after the survey, so a pod that left in between would seem to be cut off. Survey again. */
async function findDeparted({ env, paths }: SourceContext): Promise<string[]> {
  if (!paths.some(looksDead)) return [];
  const laterRequests = liveRequests(await surveyNode(env, "withMasquerade"));
  const stillLive = new Set(laterRequests.map(({ target }) => portRuleKey(target)));
  return paths.map(({ target }) => portRuleKey(target)).filter((key) => !stillLive.has(key));
}

const looksDead = ({ paths }: TracedPort) =>
  paths.some(({ outcome }) => outcome === "taken") ||
  (paths.length > 0 && paths.every(({ outcome }) => outcome === "dropped" || outcome === "unmapped"));

const hasLegacyStickyPort = ({ facts }: Survey) =>
  facts.evidence.rules.tables.some(
    ({ backend, groups }) => backend === "iptables-legacy" && forwardsOf(groups).some(hasStickyFlows),
  );
