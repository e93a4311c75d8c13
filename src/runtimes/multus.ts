// What Multus needs before it can run ledger: a version that loads drop-ins, and enough memory.

import { clusterNetworkOf, entryOf, isMultus } from "../cni/conflist.ts";
import { findPlugin } from "../cni/plugins.ts";
import type { Chain } from "../config/chains.ts";
import { readMemoryLimit } from "../host/cgroups.ts";
import { attempt, attemptAsync } from "../host/failure.ts";
import type { Programs } from "../host/programs.ts";
import { isAtLeast } from "../host/text.ts";
import { processName, scanProcesses } from "../netns/processes.ts";

export const DROP_INS_SINCE = "4.2.1";

/**
 * About 1.5 times the peak use when 110 pods start at once, each behind a dead pod's rule, including 50 MiB for the
 * Multus daemon. That peak is 490 MiB with Bun and 1,750 MiB with Node.
 */
const NEEDED_MIB = process.versions.bun ? 768 : 2560;

/**
 * Multus runs its delegates with its own libcni, so drop-ins depend on its version and not on the runtime's. False if
 * the version is unknown, because an entry in the conflist works with every version.
 */
export async function multusLoadsDropIns(programs: Programs, chains: Chain[], binDirs: string[]): Promise<boolean> {
  const chain = chains.find(({ isActive }) => isActive);
  const type = chain && /\/.*\.conflist$/.test(clusterNetworkOf(chain) ?? "") && chain.plugins.find(isMultus)?.type;
  const program = type && findPlugin(binDirs, type);
  if (!program) return false;
  // multus-shim: version:v4.3.0(clean,released), commit:…
  const output = await attemptAsync(() => programs.run(program, ["--version"]));
  return output.ok && isAtLeast(/version:v?([\d.]+)/.exec(output.value.stdout)?.[1] ?? "", DROP_INS_SINCE);
}

/**
 * Why thick Multus may be killed for lack of memory if it runs this build, with the remedy. Undefined if there is no
 * such risk. Thick Multus runs any number of plugins at once in its own cgroup, and no pod starts while it is down.
 */
export function multusMemoryFault(chains: Chain[]): string | undefined {
  if (!chains.some((chain) => chain.isActive && entryOf(chain, "multus-shim"))) return undefined;
  const limit = attempt(readDaemonLimitMiB);
  if (limit.ok && limit.value >= NEEDED_MIB) return undefined;
  const cause = "thick Multus runs ledger within its own memory limit";
  return limit.ok
    ? `${cause} of ${limit.value}Mi, and would be killed when many pods start; raise that limit to ${NEEDED_MIB}Mi`
    : `${cause}, which cannot be read, since ${limit.error.message}; start multus-daemon with a limit of ${NEEDED_MIB}Mi or more, and run ledger where the node's processes and /sys/fs/cgroup are visible`;
}

function readDaemonLimitMiB(): number {
  const daemons = scanProcesses().hostPids.filter((pid) => processName(pid) === "multus-daemon");
  if (daemons.length === 0) throw new Error("no multus-daemon runs");
  return Math.floor(Math.min(...daemons.map((pid) => readMemoryLimit(pid))) / 2 ** 20);
}
