// Reads the CNI chains, and the files and plugins that they refer to.

import { existsSync } from "node:fs";
import * as z from "zod/mini";
import type { LeaseFile } from "../cni/attachment.ts";
import { entryOf, neighbourOf } from "../cni/conflist.ts";
import { addressingOf, addressingSchema, leaseDirOf, pluginTypesOf, podCidrUseOf, subnetFileOf } from "../cni/ipam.ts";
import { readLeaseFiles } from "../cni/leases.ts";
import { findPlugin, ledgerFault } from "../cni/plugins.ts";
import { MODES } from "../cni/settings.ts";
import { type Chain, chainSchema, confDirSchema } from "../config/chains.ts";
import { distinct } from "../host/collections.ts";
import { attempt, attemptAsync, okValue } from "../host/failure.ts";
import { type Infer, maybeFlag, maybeText, readingOf, texts } from "../host/schema.ts";
import { processName } from "../netns/processes.ts";
import { askRuntimesAgain, isSameDir, type Layout } from "../runtimes/layout.ts";
import { multusMemoryFault } from "../runtimes/multus.ts";
import { outdatedNetworks, runtimeStatusSchema, type Statuses } from "../runtimes/status.ts";
import type { CommandEnv } from "../sweep/env.ts";
import { policiesOf } from "../sweep/policy.ts";
import { chainsInUse, networksInUse } from "../verdict/cni-use.ts";
import { hasHostPorts } from "../verdict/owners.ts";
import type { Survey } from "../verdict/survey.ts";

export const nodeConfigSchema = () =>
  z.object({
    ...confDirSchema().shape,
    confDir: z.string(),
    loadsDropIns: maybeFlag(),
    /** Set only if there is no chain. Nomad's chain is compiled in, and is visible only while it has an allocation. */
    runsNomad: maybeFlag(),
    /** Why `install` adds no entry to thick Multus's chain, with the remedy. */
    multusMemoryFault: maybeText(),
    /** The runtimes that may read the conf directory. */
    runtimes: z.array(runtimeStatusSchema()),
  });

export type NodeConfig = Infer<typeof nodeConfigSchema>;

/** A network that is in use, with the addressing that its configuration gives. */
export const networkSchema = () =>
  z.object({
    chain: chainSchema(),
    /** The value is undefined if the subnet is not configured on the node. */
    addressing: readingOf(z.optional(addressingSchema())),
    podCidrUse: z.enum(["always", "maybe", "never"]),
    /** The path of flannel's subnet file, if that file is missing. */
    absentSubnetFile: maybeText(),
  });

export type Network = Infer<typeof networkSchema>;

/** The result of looking for a chain's plugins in the search path of one of its callers. */
export const pluginSearchSchema = () =>
  z.object({
    chain: chainSchema(),
    searchPath: texts(),
    absent: texts(),
    /** A `ledger` binary that exists but cannot run. */
    damaged: z.optional(z.object({ path: z.string(), why: z.string() })),
  });

type PluginSearch = Infer<typeof pluginSearchSchema>;

/**
 * The mode in which the plugin and the timer treat a network. On a host without networks it applies to all containers.
 */
export const networkModeSchema = () => z.object({ network: maybeText(), mode: z.enum(MODES), because: z.string() });

export type NetworkMode = Infer<typeof networkModeSchema>;

export function readConfig({ cni, layout }: CommandEnv, { facts }: Survey): NodeConfig {
  const { binDirs, ...confDir } = cni();
  const hostPids = confDir.chains.length === 0 ? okValue(facts.evidence.processes)?.hostPids : undefined;
  const runsNomad = hostPids?.some((pid) => processName(pid) === "nomad");
  return {
    ...confDir,
    runsNomad,
    multusMemoryFault: multusMemoryFault(confDir.chains),
    loadsDropIns: layout.loadsDropIns,
    runtimes: layout.runtimes.answered,
  };
}

export const readNetworks = (survey: Survey, chains: Chain[]): Promise<Network[]> =>
  Promise.all(
    networksInUse(survey, chains).map(async (chain) => ({
      chain,
      addressing: await attemptAsync(() => addressingOf(chain)),
      podCidrUse: podCidrUseOf(chain),
      absentSubnetFile: [subnetFileOf(chain)].find((path) => path && !existsSync(path)),
    })),
  );

export function readLeasesByNetwork(
  { cni, settings: { leaseDir } }: CommandEnv,
  survey: Survey,
): Record<string, LeaseFile[]> {
  const { chains } = cni();
  const files = readLeaseFiles(leaseDir, chains);
  const filesOf = (chain: Chain) =>
    files.filter(
      ({ network, dir }) => network === chain.name && isSameDir(dir ?? leaseDir, leaseDirOf(chain) ?? leaseDir),
    );
  return Object.fromEntries(networksInUse(survey, chains).map((chain) => [chain.name, filesOf(chain)]));
}

export async function searchPlugins({ cni, layout, programs }: CommandEnv, survey: Survey): Promise<PluginSearch[]> {
  const { chains } = cni();
  const inUse = chainsInUse(survey, chains);
  const searches = [];
  for (const chain of chains) {
    const hasLedger = entryOf(chain, "ledger") !== undefined;
    if (!inUse.includes(chain) && (chain.kind === "cached" || !hasLedger)) continue;
    for (const searchPath of searchPathsToCheck(layout, chain)) {
      // If the directory is a guess, a plugin counts as missing only if it is in none of the candidates.
      const candidateDirs = layout.searchPathsOf(chain).known.length > 0 ? searchPath : layout.binDirs;
      const absent = pluginTypesOf(chain).filter(
        (type) => !findPlugin(type === "ledger" ? searchPath : candidateDirs, type),
      );
      const path = hasLedger ? findPlugin(searchPath, "ledger") : undefined;
      const why = path && (await ledgerFault(programs, path));
      searches.push({ chain, searchPath, absent, damaged: path && why ? { path, why } : undefined });
    }
  }
  return searches;
}

export async function readOutdatedChains(env: CommandEnv) {
  const outdated = ({ answered }: Statuses) =>
    answered.flatMap((runtime) => outdatedNetworks(runtime, env.cni().chains).map((network) => ({ runtime, network })));
  // `layout.runtimes` is older than this round of `watch`, which may have changed the chain. Ask again to confirm.
  return outdated(env.layout.runtimes).length === 0 ? [] : outdated(await askRuntimesAgain(env));
}

export function readModes(env: CommandEnv, survey: Survey): NetworkMode[] {
  const policyOf = policiesOf(env, {});
  const chains = attempt(() => networksInUse(survey, env.cni().chains));
  const networks = distinct([
    ...(okValue(chains) ?? []).map(({ name }) => name),
    ...survey.judgements.flatMap(({ owner }) => (hasHostPorts(owner) && owner.network) || []),
  ]);
  return (networks.length > 0 ? networks : [undefined]).map((network) => {
    const { mode, because } = policyOf(network);
    return { network, mode, because };
  });
}

/**
 * The known search paths. If there is none, the likeliest path that has the plugin beside which `ledger` is installed.
 */
function searchPathsToCheck(layout: Layout, chain: Chain): string[][] {
  const { known, possible } = layout.searchPathsOf(chain);
  // Multus looks in a directory of its own as well.
  if (chain.kind === "multus") return [distinct([...known, ...possible].flat())];
  return known.length > 0
    ? known
    : [possible.find((path) => findPlugin(path, neighbourOf(chain))) ?? distinct(possible.flat())];
}
