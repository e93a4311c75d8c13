import type { Family } from "../../../cni/address.ts";
import {
  CHAIN_DIGITS,
  chainFingerprint,
  DNAT_CHAIN,
  MASQ_CHAIN,
  SETMARK_CHAIN,
  SNAT_CHAIN,
} from "../../../cni/rule-names.ts";
import { ENTRY_CHAINS, jumpsTo, type Listing, lackingJumps, targetOf } from "../../../netfilter/iptables/listing.ts";
import type { Backend } from "../../../store/record.ts";
import type { RuleGroup, Table } from "../../rules.ts";
import { kindOf, shapeOf } from "./shapes.ts";

/** Sorts the lines of a listing by the container whose chain they stand in or lead to. */
export function parseTable(backend: Backend, family: Family, listing: Listing): Table {
  const ref = { writer: "portmap", backend, family } as const;
  const groups = new Map<string, RuleGroup>();
  const unclear = new Map<string, string>();
  const groupOf = (chain = "") => {
    const kind = kindOf(chain);
    if (kind && !groups.has(chain)) {
      const digits = kind.pattern.exec(chain)?.[1];
      const fingerprint = kind.purpose === "masquerade" ? digits?.slice(0, CHAIN_DIGITS) : digits;
      const doubts = listing.has(chain) ? [] : [`${chain} could not be listed`];
      if (doubts[0] && fingerprint && kind.purpose === "hostport") unclear.set(fingerprint, doubts[0]);
      groups.set(chain, { ...ref, purpose: kind.purpose, chain, fingerprint, rules: [], doubts });
    }
    return groups.get(chain);
  };

  for (const [chain, lines] of listing) {
    const inside = groupOf(chain);
    for (const [index, text] of lines.entries()) {
      const leadsTo = groupOf(targetOf(text));
      const group = inside ?? leadsTo;
      if (!group) continue;
      const shape = inside && leadsTo ? undefined : shapeOf(text);
      if (!shape) {
        const doubt = doubtOn(text);
        for (const touched of new Set([inside, leadsTo])) touched?.doubts.push(doubt);
        const mayForward = group.purpose === "hostport" && (leadsTo || text.includes(" -j DNAT "));
        if (mayForward && group.fingerprint) unclear.set(group.fingerprint, doubt);
        continue;
      }
      const { names, ...rule } = shape;
      group.rules.push({ chain, text, position: index + 1, ...rule });
      if (names && !group.id && chainFingerprint(names.network, names.id) === group.fingerprint) {
        Object.assign(group, names);
      }
    }
  }
  const shared = [DNAT_CHAIN, SNAT_CHAIN, SETMARK_CHAIN, MASQ_CHAIN, "POSTROUTING"].map((chain) => [
    chain,
    listing.get(chain) ?? [],
  ]);
  const foreign = listing.get(DNAT_CHAIN)?.filter((line) => !kindOf(targetOf(line))) ?? [];
  return {
    ...ref,
    groups: [...groups.values()],
    missingSharedRules: missingSharedRulesIn(listing),
    foreign,
    unclear,
    shared: Object.fromEntries(shared),
  };
}

/** iptables 1.8.7 and older print the rules of later ones without their ports, and report no error. */
const doubtOn = (text: string) =>
  /^-A CNI-DN-\w+ (-[sd] \S+ )*-p \w+ -j /.test(text)
    ? `this rule shows no port, as when an iptables before 1.8.8 prints a later one's: ${text}`
    : `no plugin writes this rule: ${text}`;

function missingSharedRulesIn(listing: Listing): string[] {
  const lacksRule = (chain: string, target: string) => {
    const lines = listing.get(chain);
    if (!lines || lines.some((line) => line.includes(` -j ${target}`))) return [];
    return [`${chain} ${lines.length === 0 ? "is empty" : `has no ${target} rule`}`];
  };
  const marksInUse = [...listing.keys()].some((chain) => jumpsTo(listing, chain, SETMARK_CHAIN));
  return [
    ...lackingJumps(listing, ENTRY_CHAINS, DNAT_CHAIN),
    ...(marksInUse
      ? [
          ...lackingJumps(listing, ["POSTROUTING"], MASQ_CHAIN),
          ...lacksRule(SETMARK_CHAIN, "MARK"),
          ...lacksRule(MASQ_CHAIN, "MASQUERADE"),
        ]
      : []),
  ];
}
