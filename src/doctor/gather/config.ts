// The chains, and the files and programs that they lead to.

import { existsSync } from "node:fs";
import { entryOf, neighbourOf } from "../../cni/conflist.ts";
import { addressingOf, leaseDirOf, pluginTypesOf, podCidrUseOf, subnetFileOf } from "../../cni/ipam.ts";
import { readLeaseFiles } from "../../cni/leases.ts";
import { findPlugin, ledgerFault } from "../../cni/plugins.ts";
import type { Chain } from "../../config/chains.ts";
import { distinct } from "../../host/collections.ts";
import { attemptAsync, okValue } from "../../host/failure.ts";
import { processName } from "../../netns/processes.ts";
import { askReaders, isSameDir, type Layout } from "../../runtimes/layout.ts";
import { multusMemoryFault } from "../../runtimes/multus-memory.ts";
import { outdatedIn, type Statuses } from "../../runtimes/status.ts";
import type { CommandEnv } from "../../sweep/env.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { chainsInUse, networksInUse } from "../chains-in-use.ts";
import type { Network, NodeConfig, PluginSearch, Sources } from "../snapshot.ts";

export function readConfig({ cni, layout }: CommandEnv, { facts }: Survey): NodeConfig {
  const { binDirs, ...found } = cni();
  const hostPids = found.chains.length === 0 ? okValue(facts.evidence.processes)?.hostPids : undefined;
  const runsNomad = hostPids?.some((pid) => processName(pid) === "nomad");
  return {
    ...found,
    runsNomad,
    multusMemoryFault: multusMemoryFault(found.chains),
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
): Sources["leaseFiles"] {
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
      // Where the directory is a guess, only a plugin that is in none of the candidates is surely missing.
      const anywhere = layout.searchPathsOf(chain).known.length > 0 ? searchPath : layout.binDirs;
      const absent = pluginTypesOf(chain).filter(
        (type) => !findPlugin(type === "ledger" ? searchPath : anywhere, type),
      );
      const path = hasLedger ? findPlugin(searchPath, "ledger") : undefined;
      const why = path && (await ledgerFault(programs, path));
      searches.push({ chain, searchPath, absent, damaged: path && why ? { path, why } : undefined });
    }
  }
  return searches;
}

/** Where none is known, the likeliest that has our neighbour. */
function searchPathsToCheck(layout: Layout, chain: Chain): string[][] {
  const { known, possible } = layout.searchPathsOf(chain);
  // Multus looks in a directory of its own as well.
  if (chain.kind === "multus") return [distinct([...known, ...possible].flat())];
  return known.length > 0
    ? known
    : [possible.find((path) => findPlugin(path, neighbourOf(chain))) ?? distinct(possible.flat())];
}

export async function readOutdatedChains(env: CommandEnv): Promise<Sources["outdatedChains"]> {
  const outdated = ({ answered }: Statuses) =>
    answered.flatMap((runtime) => outdatedIn(runtime, env.cni().chains).map((network) => ({ runtime, network })));
  // The first answer is from before this round of `watch`, which may have changed the chain.
  return outdated(env.layout.runtimes).length === 0 ? [] : outdated(await askReaders(env));
}
