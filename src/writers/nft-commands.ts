// Rules in, `nft -j` commands out. They may come from the journal, so each rule is checked again.

import { distinctBy, indexBy } from "../host/collections.ts";
import type { Programs } from "../host/programs.ts";
import { nftFamilyOf } from "../netfilter/chains.ts";
import type { TableName } from "../netfilter/nf-tables.ts";
import { listNftTable, runNft } from "../netfilter/nft.ts";
import type { Writes } from "./driver.ts";
import { type ChainCursor, chainCursor, type ListedRule } from "./placement.ts";
import type { PlacedRule, TableRules } from "./rules.ts";

/** What one writer writes. */
export interface NftGrammar {
  tableOf(set: TableRules, rule: PlacedRule): TableName;
  /** The rule in nft's own syntax. Undefined unless the writer writes such a rule to that chain. */
  textOf(chain: string, json: NonNullable<PlacedRule["json"]>): string | undefined;
}

/** One chain, as it is now. */
interface PresentChain {
  /** Its family, table and name, as a command has them. */
  names: object;
  present: ListedRule[];
  /** The rules with this text in all chains of its table. */
  inTable(text: string): ListedRule[];
  textOf: NftGrammar["textOf"];
}

type Commands = (rules: PlacedRule[], place: PresentChain) => object[];

const noLongerThere = (text?: string) => new Error(`this rule is no longer there: ${text}`);

const deletions: Commands = (rules, { names, present }) => {
  const byText = Map.groupBy(present, ({ text }) => text);
  return rules.map(({ text }) => {
    const handle = byText.get(text)?.shift()?.handle;
    if (handle === undefined) throw noLongerThere(text);
    return { delete: { rule: { ...names, handle } } };
  });
};

const insertions: Commands = (rules, place) => insert(rules, place, (chain, text) => chain.has(text));

/** A copy of a rule that has gone would lead to a dead pod. */
const copies: Commands = (rules, place) => {
  const present = textsIn(place);
  for (const { text, before } of rules) {
    if (likenessesOf(text, place) === 0) throw noLongerThere(text);
    if (before === undefined || !present.has(before)) throw noLongerThere(before);
  }
  return insert(rules, place, (chain, text) => chain.hasAhead(text));
};

/** Never a pod's only rule, as after its ID has come back. */
const copyDeletions: Commands = (rules, place) => {
  const present = textsIn(place);
  const each = distinctBy(rules, ({ text }) => text);
  return deletions(
    each.filter(({ text }) => present.has(text) && likenessesOf(text, place) > 1),
    place,
  );
};

const textsIn = ({ present }: PresentChain) => new Set(present.map(({ text }) => text));

/** A copy and its original. The copy may begin with the three words that match a host address. */
const likenessesOf = (copy: string, { inTable }: PresentChain) =>
  inTable(copy).length + inTable(copy.split(" ").slice(3).join(" ")).length;

/** `isServed` is asked with the cursor at the place where the rule is due. */
function insert(
  rules: PlacedRule[],
  { names, present, textOf }: PresentChain,
  isServed: (chain: ChainCursor, text: string) => boolean,
) {
  const chain = chainCursor(present);
  return rules
    .toSorted((a, b) => a.position - b.position)
    .flatMap((rule) => {
      const { json, text } = rule;
      if (!json || textOf(rule.chain, json) !== text) {
        throw new Error(`no plugin writes this rule: ${text}`);
      }
      chain.seek(rule);
      if (isServed(chain, text)) return [];
      const handle = chain.next((listed) => listed.handle !== undefined)?.handle;
      chain.insert(text);
      return [{ [handle === undefined ? "add" : "insert"]: { rule: { ...names, handle, ...json } } }];
    });
}

/** A driver's writes, each one transaction. */
export function nftWrites(programs: Programs, { tableOf, textOf }: NftGrammar): Writes {
  const transacting = (commandsFor: Commands) => async (sets: TableRules[]) => {
    const commands = [];
    const placed = sets.flatMap((set) => set.rules.map((rule) => ({ table: tableOf(set, rule), rule })));
    for (const [table, members] of Map.groupBy(placed, (each) => each.table)) {
      // Listed afresh: a table that was made anew since the sweep read it hands the same handles to other rules.
      const listed = (await listNftTable(programs, table)).flatMap(({ rule }) =>
        rule ? { ...rule, text: textOf(rule.chain, rule) ?? JSON.stringify(rule.expr) } : [],
      );
      const inTable = indexBy(listed, ({ text }) => [text]);
      const presentIn = indexBy(listed, ({ chain }) => [chain]);
      const rules = members.map(({ rule }) => rule);
      for (const [chain, inChain] of Map.groupBy(rules, (rule) => rule.chain)) {
        const names = { family: nftFamilyOf(table.family), table: table.name, chain };
        commands.push(commandsFor(inChain, { names, present: presentIn(chain), inTable, textOf }));
      }
    }
    return runNft(programs, commands.flat());
  };
  return {
    remove: transacting(deletions),
    putBack: transacting(insertions),
    reorder: transacting(copies),
    restoreOrder: transacting(copyDeletions),
  };
}
