// Multus runs its delegates with a libcni of its own, so what they may hold depends on its version and not the runtime's.

import { clusterNetworkOf, isMultus } from "../cni/conflist.ts";
import { findPlugin } from "../cni/plugins.ts";
import type { Chain } from "../config/chains.ts";
import { attemptAsync } from "../host/failure.ts";
import type { Programs } from "../host/programs.ts";
import { isAtLeast } from "../host/text.ts";

export const DROP_INS_SINCE = "4.2.1";

/** False also where it does not tell its version: an entry in the conflist works with any. */
export async function multusLoadsDropIns(programs: Programs, chains: Chain[], binDirs: string[]): Promise<boolean> {
  const chain = chains.find(({ isActive }) => isActive);
  const type = chain && /\/.*\.conflist$/.test(clusterNetworkOf(chain) ?? "") && chain.plugins.find(isMultus)?.type;
  const program = type && findPlugin(binDirs, type);
  if (!program) return false;
  // multus-shim: version:v4.3.0(clean,released), commit:…
  const told = await attemptAsync(() => programs.run(program, ["--version"]));
  return told.ok && isAtLeast(/version:v?([\d.]+)/.exec(told.value.stdout)?.[1] ?? "", DROP_INS_SINCE);
}
