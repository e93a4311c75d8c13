// Works out which table of iptables a pasted listing shows, and whether it shows all of it.

import { isDeepStrictEqual } from "node:util";
import type { Family } from "../../cni/address.ts";
import { IPTABLES_TABLES } from "../../netfilter/chains.ts";
import {
  type Listing,
  POD_DNAT_CHAINS,
  PORT_RULE_CHAINS,
  parseListing,
  targetOf,
} from "../../netfilter/iptables/listing.ts";
import type { IptablesMode } from "../../netfilter/iptables/tools.ts";
import { UNNAMED_PORT } from "./iptables-list.ts";
import type { PastedListing } from "./listings.ts";

/** An address or a protocol that only ip6tables prints, and an address that only iptables prints. */
const IPV6_ONLY = / (?:-[sd] [0-9a-f]*:[0-9a-f:]*\/|--to-destination \[|-p (?:ipv6-icmp|icmpv6) )/;

const IPV4_ONLY = / (?:-[sd]|--to-destination) (?!127\.0\.0\.1\b)\d+\.\d+\./;

/** One table of iptables. */
export interface PastedTable extends PastedListing {
  backend: IptablesMode;
  family: Family;
  name: string;
  listing: Listing;
}

export const keyOf = ({ backend, family, name }: PastedTable) => `${backend} ${family} ${name}`;

export function tableOf(pasted: PastedListing): PastedTable {
  const { form, origin, lines } = pasted;
  const listing = parseListing(lines.join("\n"), { keepsAll: true });
  const isIpv6 =
    lines.some((line) => IPV6_ONLY.test(line)) || (/\bip6/.test(origin) && !lines.some((line) => IPV4_ONLY.test(line)));
  // Since 1.8.8 a dump names its mode only if that is nf_tables.
  const isLegacy = origin.startsWith("# Generated") ? !/nf_tables|nft/.test(origin) : origin.includes("-legacy");
  // `-L` and `-S` do not name their table, but only filter and security have the same built-in chains.
  const builtIn = [...listing].flatMap(([name, [policy]]) => (policy?.startsWith("-P ") ? name.toLowerCase() : []));
  const [guessed] =
    [...IPTABLES_TABLES].find(([, [, hooks]]) => hooks.toSorted().join() === builtIn.toSorted().join()) ?? [];
  const name = pasted.table ?? guessed;
  return {
    ...pasted,
    listing,
    backend: isLegacy && form !== "nft" ? "iptables-legacy" : "iptables-nft",
    family: isIpv6 ? "ipv6" : "ipv4",
    name: name ?? "nat",
    gap: pasted.gap ?? (name ? undefined : "it has only a part of a table"),
  };
}

/** Why a table cannot be followed. */
export function gapIn(table: PastedTable, all: PastedTable[]): string | undefined {
  const { name, form, lines, listing, gap } = table;
  if (gap) return gap;
  if (all.some((other) => keyOf(other) === keyOf(table) && !other.gap && !isDeepStrictEqual(other.listing, listing)))
    return `it has two different ${name} tables, from two times or from both modes of iptables`;
  if (name !== "nat") return undefined;
  if (lines.some((line) => line.includes(UNNAMED_PORT)))
    return "it has a port's name that is not known here, which -n avoids";
  const targets = new Set(lines.map(targetOf));
  const declared = new Set(lines.map((line) => /^(?:-[NP] |:)(\S+)/.exec(line)?.[1]));
  const absent = [...targets].find((target) => target && PORT_RULE_CHAINS.test(target) && !declared.has(target));
  if (absent) return `it lacks the chain ${absent}`;
  for (const [chain, rules] of listing) {
    // Only a dump shows where it ends, and that a chain is empty.
    const lacksDnat =
      POD_DNAT_CHAINS.test(chain) && targets.has(chain) && !rules.some((rule) => rule.includes(" --to-destination "));
    if (lacksDnat && (form !== "iptables-save" || rules.length > 0)) return `it does not show where ${chain} leads`;
  }
  return undefined;
}

/** Whether a listing is a part of a table that tells nothing new, such as a grep beside the whole dump. */
export function addsNothing(part: PastedTable, all: PastedTable[]): boolean {
  const whole = part.gap && all.find((other) => keyOf(other) === keyOf(part) && !other.gap);
  if (!whole) return false;
  const known = new Set(whole.lines);
  return part.lines.every((line) => known.has(line) || !/ -j (DNAT|\S+-(DN|HP)-)/.test(line));
}
