// Writes the rules that one live pod has lost. The real plugins write as many as possible, so that the rules match this
// node's plugin versions and settings. `ledger` writes the rest, which no plugin can be made to write, or not quickly
// enough.

import { familyOf, inSubnets, joinHostPort, subnetOf, withoutPrefix } from "../../cni/address.ts";
import type { Attachment } from "../../cni/attachment.ts";
import { addressingOf } from "../../cni/ipam.ts";
import { expectedForwards, type Forward, forwardsMissing, type PortMapping } from "../../cni/ports.ts";
import { fingerprintOf } from "../../cni/rule-names.ts";
import type { CniConfig } from "../../config/chains.ts";
import { distinct } from "../../host/collections.ts";
import { attemptAsync } from "../../host/failure.ts";
import { shortHash } from "../../host/hash.ts";
import type { Programs } from "../../host/programs.ts";
import type { Backend } from "../../store/record.ts";
import type { Firewall } from "../driver.ts";
import { LAST } from "../placement.ts";
import { familiesLacking, type RuleRewrite } from "../port-writer.ts";
import {
  failureIn,
  type PlacedRule,
  type RuleGroup,
  reachableForwards,
  type TableRules,
  tableRefOf,
  whyUnclear,
} from "../rules.ts";
import { byJump, PORTS_PER_JUMP, rerunPlugins, UNKNOWN_IPTABLES_MODE } from "./rerun.ts";

/** Tries both the port rules and the ipMasq rules before it throws a failure. */
export async function rewriteRules(
  programs: Programs,
  firewall: Firewall,
  cni: CniConfig,
  lost: RuleRewrite,
): Promise<void> {
  const ports = await attemptAsync(async () => {
    if (familiesLacking(lost).length + lost.unforwarded.length === 0) return;
    await rerunPlugins(programs, cni, lost);
    await firewall.place("putBack", await remainingPortRules(firewall, lost));
  });
  const ipMasq = await attemptAsync(() => firewall.place("putBack", lostIpMasqRules(cni, lost)));
  for (const step of [ports, ipMasq]) if (!step.ok) throw step.error;
}

/**
 * The port rules that are still absent after portmap has run. It is given only the first ports of a large range, and
 * under ip6tables-legacy 1.8.9 it skips all ports but the first.
 */
async function remainingPortRules(firewall: Firewall, lost: RuleRewrite): Promise<TableRules[]> {
  const { record, mode } = lost;
  const mayHaveSkipped = mode === "iptables-legacy" && familiesLacking(lost).includes("ipv6");
  if (record.ports.length <= PORTS_PER_JUMP && !mayHaveSkipped) return [];
  const fingerprint = fingerprintOf(record);
  const rules = await firewall.read({ depth: "sharedChain", fingerprints: [fingerprint] });
  const ownGroups = rules.tables
    .filter(({ family }) => !failureIn(rules, [family]) && !whyUnclear(rules, record, family))
    .flatMap(({ groups }) =>
      groups.filter((group) => group.purpose === "hostport" && group.fingerprint === fingerprint),
    );
  const absent = forwardsMissing(expectedForwards(record.ports, record.addresses), reachableForwards(ownGroups));
  return ownGroups.flatMap((group) => portRulesLike(group, absent, record.ports) ?? []);
}

function lostIpMasqRules(cni: CniConfig, { record, ipMasq, unmasqueraded, mode }: RuleRewrite): TableRules[] {
  if (unmasqueraded.length === 0) return [];
  if (ipMasq !== "iptables")
    throw new Error("its ipMasq rules were in nftables, where ledger writes none; delete the pod");
  if (!mode) throw new Error(UNKNOWN_IPTABLES_MODE);
  const chain = cni.chains.find(({ name }) => name === record.network);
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

/**
 * Builds a pod's ipMasq rules, which bridge and ptp write only when they create an interface. Traffic to `subnet` is
 * not masqueraded.
 */
function ipMasqRules(backend: Backend, { id, network }: Attachment, address: string, subnet: string): TableRules {
  const family = familyOf(address);
  const chain = `CNI-${shortHash(network + id, 24)}`;
  const comment = String.raw`-m comment --comment "name: \"${network}\" id: \"${id}\""`;
  const [host, multicast] = family === "ipv4" ? [32, "224.0.0.0/4"] : [128, "ff00::/8"];
  const rules = appended([
    `-A ${chain} -d ${subnet} ${comment} -j ACCEPT`,
    `-A ${chain} ! -d ${multicast} ${comment} -j MASQUERADE`,
    `-A POSTROUTING -s ${address}/${host} ${comment} -j ${chain}`,
  ]);
  // The ACCEPT rule must come before a MASQUERADE rule that may still exist.
  return {
    writer: "portmap",
    backend,
    family,
    rules: rules.map((rule, index) => (index === 0 ? { ...rule, position: 1 } : rule)),
  };
}

/**
 * Builds the rules for the `missing` ports, with one of the group's ports as the template. Undefined if the group has
 * no such port, or nothing is missing in its family.
 */
function portRulesLike(group: RuleGroup, missing: Forward[], mappings: PortMapping[]): TableRules | undefined {
  const { chain, family, rules } = group;
  const wanted = missing.filter(({ address }) => familyOf(address) === family);
  const dnat = rules.find(({ forward }) => forward);
  const jumps = rules.filter(({ role }) => role === "jump");
  const [jump] = jumps;
  if (!chain || !dnat || !jump || wanted.length === 0) return undefined;

  const marks = rules.filter(({ role, ports }) => role === "helper" && ports?.[0] === dnat.ports?.[0]);
  const inChain = wanted.flatMap(({ protocol, hostPort, hostIP, address, containerPort }) => {
    const host = hostIP ? `-d ${hostIP}/${family === "ipv4" ? 32 : 128} ` : "";
    const match = `${host}-p ${protocol} -m ${protocol} --dport ${hostPort}`;
    return [
      ...marks.map(({ text }) => text.replace(/(-d \S+ )?-p \w+ -m \w+ --dport \d+/, match)),
      `-A ${chain} ${match} -j DNAT --to-destination ${joinHostPort(address, containerPort)}`,
    ];
  });

  // portmap 0.6 has a single jump that matches no port, so these replacements leave it unchanged.
  const allJumps = byJump(mappings).map((inJump) =>
    jump.text
      .replace(/-p \w+ /, `-p ${inJump[0]?.protocol} `)
      .replace(/--dports \S+/, `--dports ${inJump.map(({ hostPort }) => hostPort).join()}`),
  );
  return { ...tableRefOf(group), rules: appended(distinct([...inChain, ...allJumps])) };
}

const appended = (lines: string[]): PlacedRule[] =>
  lines.map((text, index) => ({ chain: text.split(" ")[1] ?? "", text, position: LAST + index }));
