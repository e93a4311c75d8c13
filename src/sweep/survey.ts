// Reads the node for the judge. verdict/survey.ts decides which source of evidence is read next, and this file has the
// reader of each source.

import type { CachedAttachment } from "../cni/attachment.ts";
import { dnatChainOf } from "../cni/rule-names.ts";
import { distinct } from "../host/collections.ts";
import { attemptAsync, okValue } from "../host/failure.ts";
import type { NetnsView } from "../netns/netns.ts";
import { goodRecords, type LedgerState, type PastAttachment } from "../store/record.ts";
import { netnsToIdentify } from "../verdict/claims.ts";
import type { Evidence, EvidenceSource, EvidenceValues } from "../verdict/evidence.ts";
import { type Facts, factsOf } from "../verdict/facts.ts";
import { indexesOf } from "../verdict/indexes.ts";
import { fingerprintsToLookUp } from "../verdict/owners.ts";
import { nextStep, type Survey, type SurveyOptions } from "../verdict/survey.ts";
import type { ListScope } from "../writers/driver.ts";
import { writerOf } from "../writers/writers.ts";
import type { Env } from "./env.ts";

interface EvidenceReader<Value> {
  /** `soFar` has the sources that were read before this one. */
  read(env: Env, soFar: Evidence, options?: SurveyOptions): Value | Promise<Value>;
  /**
   * For `watch`: a cheaper value that changes whenever the reading would. Without one, the reading is its own token.
   */
  changeToken?(env: Env, last: Facts): unknown;
}

const READERS: { [Name in EvidenceSource]: EvidenceReader<EvidenceValues[Name]> } = {
  ledger: { read: readLedger },
  links: { read: ({ dataplane }) => dataplane.readLinks() },
  processes: {
    read: ({ dataplane }) => dataplane.scanProcesses(),
    // The namespaces that had a process, and still have one.
    changeToken: ({ dataplane }, { namespaces }) =>
      namespaces.flatMap(({ inode, pids }) =>
        pids.some((pid) => dataplane.netnsInodeAt(`/proc/${pid}/ns/net`) === inode) ? inode : [],
      ),
  },
  namespaces: {
    read: readNamespaces,
    changeToken: ({ dataplane }, { namespaces }) => dataplane.readAddresses(namespaces),
  },
  leases: { read: ({ dataplane }) => dataplane.readLeases() },
  cache: { read: readCache },
  savedPorts: {
    read({ dataplane }, soFar) {
      const { records, leases, cache, listings } = indexesOf(soFar);
      const listed = listings.flatMap(({ sandboxes }) => sandboxes);
      return dataplane.readSavedPorts([records, leases, cache, listed].flat().map(({ id }) => id));
    },
  },
  published: { read: ({ dataplane }, soFar) => dataplane.readPublished(okValue(soFar.runtimes) ?? []) },
  names: { read: ({ dataplane }) => dataplane.readNames() },
  // The journal only names the owners of rules and leases, and those have tokens of their own.
  journal: { read: readPastAttachments, changeToken: () => undefined },
  runtimes: {
    read: ({ dataplane }) => dataplane.askRuntimes(),
    changeToken: async ({ dataplane }) => (await dataplane.askRuntimes()).map((answer) => ({ ...answer, uptime: 0 })),
  },
};

/** Reads the rules and then whatever else the verdicts need, and changes nothing. */
export async function survey(env: Env, scope: ListScope, options: SurveyOptions): Promise<Survey> {
  const now = env.dataplane.now();
  return gather(env, options, { now, rules: await env.dataplane.readRules(scope) });
}

/** The survey that commands make: it reads every source, and judges every owner. */
export const surveyNode = (env: Env, depth: ListScope["depth"]): Promise<Survey> =>
  survey(env, { depth }, { thorough: true, withLeases: true });

/** Reads sources until the judge asks for no more. The readings in `known` are not taken again. */
export async function gather(
  env: Env,
  options: SurveyOptions,
  known: Pick<Evidence, "rules"> & Partial<Evidence>,
): Promise<Survey> {
  const { graceSeconds } = env.settings;
  let evidence: Evidence = {
    now: env.dataplane.now(),
    graceSeconds,
    calls: options.calls?.() ?? [],
    order: [],
    ...known,
  };
  for (;;) {
    const step = nextStep(evidence, options);
    if (!("read" in step)) return step;
    for (const source of step.read) {
      const reading = await attemptAsync<unknown>(() => READERS[source].read(env, evidence, options));
      evidence = { ...evidence, order: [...evidence.order, source], [source]: reading };
    }
  }
}

/**
 * The change token of each source. `watch` compares them with earlier ones to tell whether the evidence has changed.
 */
export async function evidenceTokens(env: Env, last: Facts): Promise<unknown[]> {
  const tokens = [];
  for (const { read, changeToken } of Object.values(READERS))
    tokens.push(await (changeToken ? changeToken(env, last) : read(env, last.evidence)));
  return tokens;
}

function readLedger({ store }: Env, { now }: Evidence): LedgerState {
  const listed = store.listed.read("current");
  const sightings = listed?.boot === now.boot ? listed.sightings : [];
  const overrides = store.overrides.keys().map((key) => ({ key, ...store.overrides.read(key) }));
  const holds = overrides.flatMap(({ key, forced }) => (forced ? [] : key));
  // A forced removal ends at a reboot: a container that runs afterwards has had a new ADD, recorded or not.
  const forced = overrides.flatMap(({ key, forced, boot }) => (forced && boot === now.boot ? key : []));
  return { files: store.readRecords(), holds, forced, sightings };
}

async function readNamespaces({ dataplane }: Env, soFar: Evidence): Promise<NetnsView> {
  const links = okValue(soFar.links);
  const scan = okValue(soFar.processes);
  if (!links || !scan) throw new Error("they are found by their links and processes");
  const view = await dataplane.readNamespaces(links, scan, netnsToIdentify(indexesOf(soFar)));
  for (const { containerOf } of distinct(soFar.rules.tables.map(writerOf))) {
    if (!containerOf) continue;
    for (const netns of view.namespaces) netns.containerId ??= await containerOf(netns.pids[0]);
  }
  return view;
}

/** Passes on every ID that is known so far, so that a plugin call can skip the rest of a large cache. */
function readCache({ dataplane }: Env, soFar: Evidence, options?: SurveyOptions): Promise<CachedAttachment[]> {
  const records = goodRecords(okValue(soFar.ledger)?.files ?? []);
  const groups = soFar.rules.tables.flatMap((table) => table.groups);
  const named = [groups, records, okValue(soFar.leases) ?? [], soFar.calls, options?.removals ?? []].flat();
  return dataplane.readCache(named.flatMap(({ id }) => id ?? []));
}

/** Looks in the journal for the containers of chains whose owner no other source names. */
function readPastAttachments({ store }: Env, soFar: Evidence): PastAttachment[] {
  const chains = new Set<string | undefined>(fingerprintsToLookUp(factsOf(soFar)).map(dnatChainOf));
  const entries = chains.size > 0 ? [...store.readJournal({ where: ({ chain }) => chains.has(chain) })] : [];
  return entries.flatMap(({ id, network, pod, time }) => (id && network ? { id, network, pod, time } : []));
}
