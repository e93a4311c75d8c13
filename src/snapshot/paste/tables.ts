// Works out which table of iptables a pasted listing shows, and whether it shows all of it.

import { isDeepStrictEqual } from "node:util";
import type { Family } from "../../cni/address.ts";
import { IPTABLES_TABLES, iptablesChainOf } from "../../netfilter/chains.ts";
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
import type { LoadedWriter } from "./nft-tables.ts";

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
  const { form, origin } = pasted;
  const has = (pattern: RegExp) => pasted.lines.some((line) => pattern.test(line));
  const isIpv6 = has(IPV6_ONLY) || (/\bip6/.test(origin) && !has(IPV4_ONLY));
  const lines = isIpv6 ? pasted.lines.map((line) => line.replace(" 127.0.0.1/32 ", " ::1/128 ")) : pasted.lines;
  const listing = parseListing(lines.join("\n"), { keepsAll: true });
  // Since 1.8.8 a dump names its mode only if that is nf_tables.
  const isLegacy = origin.startsWith("# Generated") ? !/nf_tables|nft/.test(origin) : origin.includes("-legacy");
  // `-L` and `-S` do not name their table, but only filter and security have the same built-in chains.
  const builtIn = [...listing].flatMap(([name, [policy]]) => (policy?.startsWith("-P ") ? name.toLowerCase() : []));
  const [guessed] =
    [...IPTABLES_TABLES].find(([, [, hooks]]) => hooks.toSorted().join() === builtIn.toSorted().join()) ?? [];
  const name = pasted.table ?? guessed;
  return {
    ...pasted,
    lines,
    listing,
    backend: isLegacy && form !== "nft" ? "iptables-legacy" : "iptables-nft",
    family: isIpv6 ? "ipv6" : "ipv4",
    name: name ?? "nat",
    gap: pasted.gap ?? (name ? undefined : "it has only a part of a table"),
  };
}

/** Why a table cannot be followed. */
export function gapIn(table: PastedTable, all: PastedTable[], writers: LoadedWriter[]): string | undefined {
  const { name, listing, gap } = table;
  if (gap) return gap;
  if (all.some((other) => keyOf(other) === keyOf(table) && !other.gap && !isDeepStrictEqual(other.listing, listing)))
    return `it has two different ${name} tables, from two times or from both modes of iptables`;
  return name === "nat" ? gapInPortRules(table, writers) : undefined;
}

function gapInPortRules(
  { form, backend, family, lines, listing }: PastedTable,
  writers: LoadedWriter[],
): string | undefined {
  const targets = new Set(lines.map(targetOf));
  const declared = declaredIn(lines);
  const absent = [...targets].find((target) => target && PORT_RULE_CHAINS.test(target) && !declared.has(target));
  if (absent) return `it lacks the chain ${absent}`;
  const podChains = [...listing.keys()].filter((chain) => POD_DNAT_CHAINS.test(chain));
  for (const [chain, rules] of [...listing].filter(([name]) => PORT_RULE_CHAINS.test(name) && name.includes("-"))) {
    const isPods = POD_DNAT_CHAINS.test(chain);
    if (rules.some((rule) => rule.includes(UNNAMED_PORT)))
      return "it has a port's name that is not known here, which -n avoids";
    const lacksDnat =
      isPods && targets.has(chain) && rules.length > 0 && !rules.some((rule) => rule.includes(" --to-destination "));
    if (lacksDnat || rules.some((rule) => !/ -[jg] /.test(rule))) return `it does not show where ${chain} leads`;
    // Only a dump shows where it ends. In another listing, an empty or unused chain may mean that lines are missing.
    const isIdle = targets.has(chain) ? rules.length === 0 && podChains.length > 0 : isPods;
    if (isIdle && form !== "iptables-save") return `it may be cut short, since ${chain} is empty or unused`;
  }
  const [unclear] = writers.flatMap(({ parseIptables }) => [
    ...(parseIptables(backend, family, rulesOnly(listing))?.unclear.values() ?? []),
  ]);
  return unclear;
}

export const declaredIn = (lines: string[]): Set<string | undefined> =>
  new Set(lines.map((line) => /^(?:-[NP] |:)(\S+)/.exec(line)?.[1]));

/** Without the policies, as the port writers' parsers take a listing. */
export const rulesOnly = (listing: Listing): Listing =>
  new Map([...listing].map(([chain, lines]) => [chain, iptablesChainOf(lines).lines]));

/** Whether a listing is a part of a table that tells nothing new, such as a grep beside the whole dump. */
export function isRedundant(part: PastedTable, all: PastedTable[]): boolean {
  const whole = part.gap && all.find((other) => keyOf(other) === keyOf(part) && !other.gap);
  if (!whole) return false;
  const known = new Set(whole.lines);
  return part.lines.every((line) => known.has(line) || !/ -j (DNAT|\S+-(DN|HP)-)/.test(line));
}
