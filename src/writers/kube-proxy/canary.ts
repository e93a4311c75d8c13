// kube-proxy polls an empty chain in the mangle table, and when that is gone it rewrites all of its rules.

import type { Family } from "../../cni/address.ts";
import type { Programs } from "../../host/programs.ts";
import { openTable } from "../../netfilter/iptables/restore.ts";
import { type IptablesMode, iptablesIn } from "../../netfilter/iptables/tools.ts";

const CANARY = "KUBE-PROXY-CANARY";

export async function deleteCanary(programs: Programs, mode: IptablesMode, family: Family): Promise<void> {
  const iptables = await iptablesIn(programs, mode);
  if (!iptables) throw new Error(`${mode} is not installed`);
  const { list, commit } = openTable(programs, iptables, family, "mangle");
  if (!(await list([CANARY], { keepsAll: true })).has(CANARY))
    throw new Error(`${CANARY} is gone already, so kube-proxy is about to resync, or does not run`);
  await commit([`-X ${CANARY}`]);
}
