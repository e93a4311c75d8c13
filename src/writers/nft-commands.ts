// Turns changes to rules into `nft -j` commands. The rules may come from the journal, so each rule to be inserted is
// checked against the writer's grammar again.

import { distinctBy, indexBy } from "../host/collections.ts";
import type { Programs } from "../host/programs.ts";
import { nftFamilyOf } from "../netfilter/chains.ts";
import type { TableName } from "../netfilter/nf-tables.ts";
import { listNftTable, runNft } from "../netfilter/nft.ts";
import type { Writes } from "./driver.ts";
import { type ChainCursor, chainCursor, type ListedRule } from "./placement.ts";
import type { PlacedRule, TableRules } from "./rules.ts";

/** Recognises the rules that one writer creates, and knows their table. */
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

type Commands = (rules: PlacedRule[], chain: PresentChain) => object[];

/** A driver's writes, each one transaction. */
export function nftWrites(programs: Programs, { tableOf, textOf }: NftGrammar): Writes {
  const writeWith = (commandsFor: Commands) => async (sets: TableRules[]) => {
    const commands = [];
    const placed = sets.flatMap((set) => set.rules.map((rule) => ({ table: tableOf(set, rule), rule })));
    for (const [table, members] of Map.groupBy(placed, (each) => each.table)) {
      // Listed again, because a table that was recreated since the sweep read it gives the same handles to other rules.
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
    remove: writeWith(deletions),
    putBack: writeWith(insertions),
    reorder: writeWith(copies),
    restoreOrder: writeWith(copyDeletions),
  };
}

const noLongerThere = (text?: string) => new Error(`this rule is no longer there: ${text}`);

const deletions: Commands = (rules, { names, present }) => {
  const byText = Map.groupBy(present, ({ text }) => text);
  return rules.map(({ text }) => {
    const handle = byText.get(text)?.shift()?.handle;
    if (handle === undefined) throw noLongerThere(text);
    return { delete: { rule: { ...names, handle } } };
  });
};

const insertions: Commands = (rules, chain) => insert(rules, chain, (cursor, text) => cursor.has(text));

/** Inserts the copies of a reorder. Throws if an original is gone, because its copy would lead to a dead pod. */
const copies: Commands = (rules, chain) => {
  const present = textsIn(chain);
  for (const { text, before } of rules) {
    if (countWithOriginal(text, chain) === 0) throw noLongerThere(text);
    if (before === undefined || !present.has(before)) throw noLongerThere(before);
  }
  return insert(rules, chain, (cursor, text) => cursor.hasAhead(text));
};

/** Deletes the copies of a reorder. Keeps a rule that is the pod's only one, as after its ID was reused. */
const copyDeletions: Commands = (rules, chain) => {
  const present = textsIn(chain);
  const unique = distinctBy(rules, ({ text }) => text);
  return deletions(
    unique.filter(({ text }) => present.has(text) && countWithOriginal(text, chain) > 1),
    chain,
  );
};

const textsIn = ({ present }: PresentChain) => new Set(present.map(({ text }) => text));

/** Counts a copy and its original in the table. The copy may begin with three extra words: a host address match. */
const countWithOriginal = (copy: string, { inTable }: PresentChain) =>
  inTable(copy).length + inTable(copy.split(" ").slice(3).join(" ")).length;

/** Skips a rule if `isSatisfied`, which is called with the cursor at the rule's intended position. */
function insert(
  rules: PlacedRule[],
  { names, present, textOf }: PresentChain,
  isSatisfied: (cursor: ChainCursor, text: string) => boolean,
) {
  const cursor = chainCursor(present);
  return rules
    .toSorted((a, b) => a.position - b.position)
    .flatMap((rule) => {
      const { json, text } = rule;
      if (!json || textOf(rule.chain, json) !== text) {
        throw new Error(`no plugin writes this rule: ${text}`);
      }
      cursor.seek(rule);
      if (isSatisfied(cursor, text)) return [];
      const handle = cursor.next((listed) => listed.handle !== undefined)?.handle;
      cursor.insert(text);
      return [{ [handle === undefined ? "add" : "insert"]: { rule: { ...names, handle, ...json } } }];
    });
}
