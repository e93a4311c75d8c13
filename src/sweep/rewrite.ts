// Writes the rules that one live pod lacks. The real plugins write what they can, so the rules are what this node's plugins
// and settings would write.

import { inSubnets, subnetOf, withoutPrefix } from "../cni/address.ts";
import { addressingOf } from "../cni/ipam.ts";
import { attemptAsync } from "../host/failure.ts";
import type { IptablesMode } from "../netfilter/iptables/tools.ts";
import { familiesLacking, type MissingRules, missingRulesIn } from "../verdict/repair.ts";
import { fingerprintOf } from "../writers/marks.ts";
import { ipMasqRules, PORTS_PER_JUMP, portRulesLike } from "../writers/portmap/iptables/rewrite.ts";
import type { TableRules } from "../writers/rules.ts";
import type { Env } from "./env.ts";
import { UNKNOWN_IPTABLES_MODE } from "./rerun.ts";

/** `mode` is the iptables mode in which this pod's DEL will look for them. Every kind is tried before a failure is thrown. */
export async function rewriteRules(env: Env, missing: MissingRules, mode?: IptablesMode): Promise<void> {
  const { write } = env.dataplane;
  const place = async (tables: TableRules[]) => tables.length > 0 && write.placeRules("putBack", tables);
  const ports = await attemptAsync(async () => {
    if (familiesLacking(missing).length + missing.unforwarded.length === 0) return;
    await write.rerunPlugins(missing, mode);
    await place(await portsLeftToUs(env, missing, mode));
  });
  const ipMasq = await attemptAsync(() => place(masquerades(env, missing, mode)));
  for (const step of [ports, ipMasq]) if (!step.ok) throw step.error;
}

/** portmap is given only the first ports of a large range. And under ip6tables-legacy 1.8.9 it skips all but the first. */
async function portsLeftToUs(env: Env, missing: MissingRules, mode?: IptablesMode): Promise<TableRules[]> {
  const { record } = missing;
  const mayHaveSkipped = mode === "iptables-legacy" && familiesLacking(missing).includes("ipv6");
  if (record.ports.length <= PORTS_PER_JUMP && !mayHaveSkipped) return [];
  const rules = await env.dataplane.readRules({ depth: "sharedChain", fingerprints: [fingerprintOf(record)] });
  const [left] = missingRulesIn(rules, [missing]);
  return left?.groups.flatMap((group) => portRulesLike(group, left.forwards, record.ports) ?? []) ?? [];
}

function masquerades(env: Env, { record, ipMasq, unmasqueraded }: MissingRules, mode?: IptablesMode): TableRules[] {
  if (unmasqueraded.length === 0) return [];
  if (ipMasq !== "iptables")
    throw new Error("its ipMasq rules were in nftables, where ledger writes none; delete the pod");
  if (!mode) throw new Error(UNKNOWN_IPTABLES_MODE);
  const chain = env.cni().chains.find(({ name }) => name === record.network);
  return unmasqueraded.map((cidr) => {
    const address = withoutPrefix(cidr);
    // A pod that was adopted from its lease has no prefix length on record.
    const subnet = /\/(32|128)$/.test(cidr)
      ? chain && addressingOf(chain)?.subnets.find((each) => inSubnets([each])(address))
      : subnetOf(cidr);
    if (!subnet) throw new Error(`the subnet of ${address} is not known`);
    return ipMasqRules(mode, record, address, subnet);
  });
}
