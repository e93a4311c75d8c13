// The rules of a live pod that `repair` writes by itself, since no plugin can be made to.

import { familyOf, joinHostPort } from "../../../cni/address.ts";
import type { Attachment } from "../../../cni/attachment.ts";
import type { Forward } from "../../../cni/ports.ts";
import { distinct } from "../../../host/collections.ts";
import { shortHash } from "../../../host/hash.ts";
import type { Backend } from "../../../store/record.ts";
import { LAST } from "../../placement.ts";
import type { PlacedRule, RuleGroup, TableRules } from "../../rules.ts";
import { portKey, tableRefOf } from "../../rules.ts";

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

/**
 * ip6tables-legacy 1.8.9 answers yes to `-C` for rules that differ only in their port, so portmap writes just a pod's
 * first. The others are made after its pattern. Undefined if there is none.
 */
export function skippedPortRules(group: RuleGroup, missing: Forward[]): TableRules | undefined {
  const { chain, rules } = group;
  const dnat = rules.find(({ forward }) => forward);
  const jump = rules.find(({ role }) => role === "jump");
  if (!chain || !dnat || !jump || missing.length === 0) return undefined;
  const marks = rules.filter(({ role, ports }) => role === "helper" && ports?.[0] === dnat.ports?.[0]);
  const lines = missing.flatMap(({ protocol, hostPort, hostIP, address, containerPort }) => {
    const match = `${hostIP ? `-d ${hostIP}/128 ` : ""}-p ${protocol} -m ${protocol} --dport ${hostPort}`;
    const hasJump = rules.some(
      ({ role, ports }) => role === "jump" && (ports?.includes(portKey(protocol, hostPort)) ?? true),
    );
    return [
      ...marks.map(({ text }) => text.replace(/(-d \S+ )?-p \w+ -m \w+ --dport \d+/, match)),
      `-A ${chain} ${match} -j DNAT --to-destination ${joinHostPort(address, containerPort)}`,
      ...(hasJump
        ? []
        : [jump.text.replace(/-p \w+ /, `-p ${protocol} `).replace(/--dports \S+/, `--dports ${hostPort}`)]),
    ];
  });
  return { ...tableRefOf(group), rules: placed(distinct(lines)) };
}
