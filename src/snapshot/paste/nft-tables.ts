// Finds the tables of nft among the lines of a paste, as JSON or as text.

import { isDeepStrictEqual } from "node:util";
import { IPTABLES_TABLES } from "../../netfilter/chains.ts";
import { POD_DNAT_CHAINS, PORT_RULE_CHAINS } from "../../netfilter/iptables/listing.ts";
import { type NftItems, parseNftItems } from "../../netfilter/nft.ts";
import type { RuleLocations } from "../../netfilter/tables.ts";
import type { WriterCode } from "../../writers/port-writer.ts";
import { describeDamage, isElision, isFiltering, NO_CHAIN, type PastedListing } from "./listings.ts";
import { type Block, nftItemsOf, rulesIn, splitOffTables, translateNftRule } from "./nft-text.ts";
import { UNREADABLE } from "./translate.ts";

export type LoadedWriter = RuleLocations & WriterCode;

export interface PastedNft {
  /** The native tables that are whole. */
  items: NftItems;
  /** iptables-nft's nat tables, and the native tables that are not whole. */
  listings: PastedListing[];
  /** The paste has some output of nft. */
  isPresent: boolean;
  /** The paste has iptables-nft's pod chains as JSON, which omits their targets. */
  hidesTargets: boolean;
  /** The lines that are not nft's. */
  others: string[];
}

export function nftIn(lines: string[], writers: LoadedWriter[]): PastedNft {
  const text = lines.join("\n");
  const json = /^\{\s*"nftables".*\]\s*\}/ms.exec(text)?.[0];
  if (!json && /^\{\s*"nftables"/m.test(text)) throw new Error("its JSON is cut short");
  const items = json ? parseNftItems(json) : [];
  const ofIptables = items.flatMap(({ chain }) =>
    chain && isIptablesTable(chain.family, chain.table, [chain.name]) ? chain : [],
  );
  const skipped = new Set(ofIptables.map(({ family, table }) => `${family} ${table}`));

  const { tables, others } = splitOffTables(json ? text.replace(json, "").split("\n") : lines);
  const damaged = tables.flatMap(linesIn).find((line) => isElision(line) || line.split('"').length % 2 === 0);
  if (damaged) throw new Error(describeDamage(damaged));
  const native = [...Map.groupBy(tables.filter(isWholeNative), ({ words }) => words.join(" "))].flatMap(
    ([name, [first, ...again]]) => {
      if (again.some((each) => !isDeepStrictEqual(each, first)))
        throw new Error(`it has two different listings of the ${name}`);
      return first ? nftItemsOf(first) : [];
    },
  );
  return {
    items: [
      ...items.filter(({ chain, rule }) => !skipped.has(`${(chain ?? rule)?.family} ${(chain ?? rule)?.table}`)),
      ...native,
    ],
    listings: tables.flatMap((block) => nftListingIn(block, writers) ?? []),
    isPresent: json !== undefined || tables.length > 0,
    hidesTargets: ofIptables.some(({ name }) => POD_DNAT_CHAINS.test(name)),
    others,
  };
}

/** A table of nft's text as lines of `iptables -S`: iptables-nft's nat table, or a native table that is not whole. */
function nftListingIn(block: Block, writers: LoadedWriter[]): PastedListing | undefined {
  const [, family = "", name = ""] = block.words;
  const isIptables = isIptablesBlock(block);
  if (isIptables ? name !== "nat" : isWholeNative(block)) return undefined;
  const lines = block.blocks.flatMap(({ words: [kind, chain = NO_CHAIN], lines: body }) => {
    const [, policy] = /; policy (\w+);/.exec(body[0] ?? "") ?? [];
    const rules = rulesIn(body).map((rule) =>
      writers.reduce((line, { asWritten }) => asWritten?.(line) ?? line, translateNftRule(rule, chain)),
    );
    return kind === "chain" ? [policy ? `-P ${chain} ${policy.toUpperCase()}` : `-N ${chain}`, ...rules] : [];
  });
  const gap =
    isIptables && block.isClosed && hasHook(block) && !isFiltering(block.before)
      ? undefined
      : `it has only a part of the table ${family} ${name}`;
  // nft prints `xt target` for a target that it cannot translate. Any other rule without a target was cut.
  const damagedLine = block.blocks
    .filter(({ words: [, chain = ""] }) => PORT_RULE_CHAINS.test(chain))
    .flatMap(({ lines: body }) => rulesIn(body))
    .find((rule) => translateNftRule(rule, NO_CHAIN).endsWith(UNREADABLE) && !/\bcounter\b.* (xt|#) /.test(rule));
  return { form: "nft", origin: family, table: "nat", lines, gap, damagedLine };
}

const isIptablesTable = (family: string, table: string, chains: string[]) =>
  /^ip6?$/.test(family) && IPTABLES_TABLES.has(table) && chains.some((chain) => /^[A-Z]{3}/.test(chain));

const isIptablesBlock = ({ words: [, family = "", name = ""], blocks }: Block) =>
  isIptablesTable(
    family,
    name,
    blocks.map(({ words }) => words[1] ?? ""),
  );

const hasHook = ({ blocks }: Block) => blocks.some(({ lines }) => lines.some((line) => /^type \w+ hook /.test(line)));

/** `nft list chain` prints one chain inside its table. */
function isWholeNative(block: Block): boolean {
  const chains = new Set(block.blocks.map(({ words }) => words[1]));
  const jumpsOut = linesIn(block).some((line) =>
    [...line.matchAll(/\b(?:jump|goto) ([\w./-]+)(?![^"]*"$)/g)].some(([, to]) => !chains.has(to)),
  );
  return (
    !isIptablesBlock(block) &&
    block.isClosed &&
    !jumpsOut &&
    !isFiltering(block.before) &&
    (hasHook(block) || block.blocks.length !== 1)
  );
}

const linesIn = ({ lines, blocks }: Block): string[] => [...lines, ...blocks.flatMap(linesIn)];
