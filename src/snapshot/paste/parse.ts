// Reads rules as people paste them: any listing of iptables or nft, or several in a row, between prompts and prose. Each
// is translated for the parsers that read a live node. A listing that may not be whole is never followed.

import { stripVTControlCharacters } from "node:util";
import { distinct, distinctBy } from "../../host/collections.ts";
import { builtInChains, chainKey, iptablesChainOf, type ListedRules, nftFamilyOf } from "../../netfilter/chains.ts";
import { listedRulesOf, type NftItems } from "../../netfilter/nft.ts";
import { claimsIn, type Fragment, type Run } from "./claims.ts";
import { describeDamage, FILTERED, listingsIn } from "./listings.ts";
import { type LoadedWriter, nftIn } from "./nft-tables.ts";
import { declaredIn, gapIn, isRedundant, keyOf, type PastedTable, tableOf } from "./tables.ts";

export const PASTE_HINT = 'paste all that "iptables-save; ip6tables-save; nft list ruleset" prints';

export interface Paste {
  iptables: PastedTable[];
  nft: NftItems;
  rules: ListedRules;
  /** The names of the tables that it holds, for messages. */
  tables: string[];
  /** The commands whose rules it does not show. */
  unseen: string[];
  /** iptables has warned of legacy tables, which it does not show. */
  lacksLegacyTables: boolean;
  fragment?: Fragment;
}

/** Throws if the text holds nothing that can be trusted. */
export function parsePaste(pasted: string, writers: LoadedWriter[]): Paste {
  const lines = cleanLinesOf(pasted);
  const nft = nftIn(lines, writers);
  const printed = listingsIn(nft.others).map(tableOf);
  // nft also lists iptables-nft's tables, but with less of their rules.
  const isPrinted = (table: PastedTable) => printed.some((other) => keyOf(other) === keyOf(table) && !other.gap);
  const all = [...printed, ...nft.listings.map(tableOf).filter((table) => !isPrinted(table))];
  const found = all.filter((table) => !isRedundant(table, all));
  const damaged = found.find(({ damagedLine }) => damagedLine !== undefined)?.damagedLine;
  if (damaged !== undefined) throw new Error(describeDamage(damaged));

  const gaps = new Map(found.map((table) => [table, gapIn(table, found, writers)]));
  const partial = found.filter((table) => gaps.get(table));
  // Without its nat table, a family's other tables would seem to drop a packet that was never translated.
  const isUsable = (table: PastedTable) =>
    !partial.some((each) => each === table || (each.name === "nat" && each.family === table.family));
  const iptables = distinctBy(found.filter(isUsable), keyOf);
  const hidesTargets = nft.hidesTargets && !found.some(({ name }) => name === "nat");
  const faults = distinct(
    [...gaps.values(), hidesTargets && "nft's JSON does not show where the rules of iptables-nft lead"].flatMap(
      (fault) => fault || [],
    ),
  );

  const rules = rulesOf(iptables, nft.items);
  const runs = runsIn(partial);
  if (
    !rules.baseChains.some(({ isNat }) => isNat) &&
    !runs.some((run) => run.lines.some((line) => / --dports? /.test(line)))
  ) {
    const hasRules = found.length > 0 || nft.isPresent;
    throw new Error(
      faults[0] ?? (hasRules ? 'it has no nat table, which iptables lists only with "-t nat"' : "it has no rules"),
    );
  }
  const native = rules.baseChains.filter(({ backend }) => backend === "nftables");
  const hasLegacy = iptables.some(({ backend }) => backend === "iptables-legacy");
  const fragment: Fragment = {
    faults: faults.map((fault) => `${fault}; ${PASTE_HINT}`),
    claimsOn: (port) => claimsIn(runs, port),
  };
  return {
    iptables,
    nft: nft.items,
    rules,
    tables: [...iptables.map(keyOf), ...distinct(native.map(({ family, table }) => `nftables ${family} ${table}`))],
    unseen: [hasLegacy ? [] : "iptables-legacy-save", nft.isPresent ? [] : "nft list ruleset"].flat(),
    lacksLegacyTables: !hasLegacy && pasted.includes("legacy tables present"),
    fragment: faults.length > 0 ? fragment : undefined,
  };
}

/** Undoes what terminals, editors and forums do to text. `grep -n` puts a number before each line, and people a remark after a rule. */
const cleanLinesOf = (text: string) =>
  stripVTControlCharacters(text)
    .normalize("NFKC")
    .replace(/[“”]/g, '"')
    .replace(/(?<=\s)[–—](?=[a-z])/g, "--")
    .split(/\r\n?|\n/)
    .map((line) =>
      line
        .replace(/^[\s>]*(\d+:(?=[-:*A-Z\t]))?/, "")
        .replace(/[\s\0]+/g, " ")
        .replace(/(?<=^-A .*|to:\S+|dports \S+) (<[-=]+|←|#) [^"]*$/, "")
        .trim(),
    );

function rulesOf(iptables: PastedTable[], nft: NftItems): ListedRules {
  const rules = listedRulesOf(nft, "nftables");
  for (const { backend, family, name: table, listing } of iptables) {
    rules.baseChains.push(...builtInChains(backend, family, table).filter(({ name }) => listing.has(name)));
    const ref = { backend, family: nftFamilyOf(family), table };
    for (const [name, lines] of listing) rules.chains.set(chainKey({ ...ref, name }), iptablesChainOf(lines));
  }
  return rules;
}

/** A report often lists a chain before and after the fault, so of its whole listings only the last counts. */
function runsIn(tables: PastedTable[]): Run[] {
  const runs = tables.flatMap(({ family, listing, gap, origin, lines: all }, index) => {
    const whole = declaredIn(gap === FILTERED ? [] : all);
    const isSorted = /\| *sort\b/.test(origin);
    return [...listing].map(
      ([chain, lines]) => [`${whole.has(chain) ? family : index} ${chain}`, { lines, isSorted }] as const,
    );
  });
  return [...new Map(runs).values()];
}
