// The rules of a live pod that `repair` writes by itself, since no plugin can be made to, or not in time.

import { type Family, familyOf, joinHostPort } from "../../../cni/address.ts";
import type { Attachment } from "../../../cni/attachment.ts";
import type { Forward, PortMapping } from "../../../cni/ports.ts";
import { distinct, distinctBy, inBlocks } from "../../../host/collections.ts";
import { shortHash } from "../../../host/hash.ts";
import type { Backend } from "../../../store/record.ts";
import { LAST } from "../../placement.ts";
import { type PlacedRule, type RuleGroup, type TableRules, tableRefOf } from "../../rules.ts";

const placed = (lines: string[]): PlacedRule[] =>
  lines.map((text, index) => ({ chain: text.split(" ")[1] ?? "", text, position: LAST + index }));

/** bridge and ptp write these only while they make an interface. `subnet` is the one that the pod reaches unmasqueraded. */
export function ipMasqRules(
  backend: Backend,
  { id, network }: Attachment,
  address: string,
  subnet: string,
): TableRules {
  const family = familyOf(address);
  const chain = `CNI-${shortHash(network + id, 24)}`;
  const comment = String.raw`-m comment --comment "name: \"${network}\" id: \"${id}\""`;
  const [host, multicast] = family === "ipv4" ? [32, "224.0.0.0/4"] : [128, "ff00::/8"];
  const rules = placed([
    `-A ${chain} -d ${subnet} ${comment} -j ACCEPT`,
    `-A ${chain} ! -d ${multicast} ${comment} -j MASQUERADE`,
    `-A POSTROUTING -s ${address}/${host} ${comment} -j ${chain}`,
  ]);
  // The exception must stand ahead of a MASQUERADE that is still there.
  return {
    writer: "portmap",
    backend,
    family,
    rules: rules.map((rule, index) => (index === 0 ? { ...rule, position: 1 } : rule)),
  };
}

/** The most that one `multiport` match takes. */
export const PORTS_PER_JUMP = 15;

/** The mappings of each jump, as portmap divides them. Its CHECK looks for just these jumps. */
const byJump = (mappings: PortMapping[]): PortMapping[][] =>
  [...Map.groupBy(mappings, ({ protocol }) => protocol).values()].flatMap((alike) => [
    ...inBlocks(alike, PORTS_PER_JUMP),
  ]);

/**
 * portmap runs iptables six times for each port. So it gets only the mappings of each protocol's first jump that has a rule
 * in this family, and `portRulesLike` makes the others.
 */
export function patternPorts(mappings: PortMapping[], family: Family): PortMapping[] {
  const inFamily = byJump(mappings).filter((some) => some.some(({ hostIP }) => !hostIP || familyOf(hostIP) === family));
  return distinctBy(inFamily, ([first]) => first?.protocol).flat();
}

/** The rules for the `missing` ports, after the pattern of one that the group has. Undefined if it has none. */
export function portRulesLike(group: RuleGroup, missing: Forward[], mappings: PortMapping[]): TableRules | undefined {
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

  // The one jump of portmap 0.6 matches no port, and so stays as it is.
  const allJumps = byJump(mappings).map((some) =>
    jump.text
      .replace(/-p \w+ /, `-p ${some[0]?.protocol} `)
      .replace(/--dports \S+/, `--dports ${some.map(({ hostPort }) => hostPort).join()}`),
  );
  return { ...tableRefOf(group), rules: placed(distinct([...inChain, ...allJumps])) };
}
