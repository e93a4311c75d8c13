// Rules in, `nft -j` commands out. They may come from the journal, so each rule is checked again.

import { distinctBy } from "../host/collections.ts";
import type { Programs } from "../host/programs.ts";
import { nftFamilyOf } from "../netfilter/chains.ts";
import type { TableName } from "../netfilter/nf-tables.ts";
import { listNftTable, runNft } from "../netfilter/nft.ts";
import { indexToReinsert } from "./placement.ts";
import type { PlacedRule, TableRules, Writes } from "./rules.ts";

/** What one writer writes. */
export interface Grammar {
  tableOf(set: TableRules, rule: PlacedRule): TableName;
  /** The rule in nft's own syntax. Undefined unless the writer writes such a rule to that chain. */
  textOf(chain: string, json: NonNullable<PlacedRule["json"]>): string | undefined;
}

interface ListedRule {
  text: string;
  handle: number;
}

/** One chain, as it is now. */
interface Place {
  /** Its family, table and name, as a command has them. */
  names: object;
  present: ListedRule[];
  /** The rules of all chains of its table. */
  inTable: ListedRule[];
  textOf: Grammar["textOf"];
}

type Commands = (rules: PlacedRule[], place: Place) => object[];

const noLongerThere = (text?: string) => new Error(`this rule is no longer there: ${text}`);

const deletions: Commands = (rules, { names, present }) => {
  const byText = Map.groupBy(present, ({ text }) => text);
  return rules.map(({ text }) => {
    const handle = byText.get(text)?.shift()?.handle;
    if (handle === undefined) throw noLongerThere(text);
    return { delete: { rule: { ...names, handle } } };
  });
};

const insertions: Commands = (rules, place) => insert(rules, place, (at) => at !== -1);

/** A copy of a rule that has gone would lead to a dead pod. */
const copies: Commands = (rules, place) => {
  for (const { text, before } of rules) {
    if (likenessesOf(text, place) === 0) throw noLongerThere(text);
    if (!place.present.some((listed) => listed.text === before)) throw noLongerThere(before);
  }
  return insert(rules, place, (at, due) => at !== -1 && at < due);
};

/** Never a pod's only rule, as after its ID has come back. */
const copyDeletions: Commands = (rules, place) => {
  const isThere = ({ text }: PlacedRule) => place.present.some((listed) => listed.text === text);
  const each = distinctBy(rules, ({ text }) => text);
  return deletions(
    each.filter((rule) => isThere(rule) && likenessesOf(rule.text, place) > 1),
    place,
  );
};

/** A copy and its original. The copy may begin with a host address. */
const likenessesOf = (copy: string, { inTable }: Place) => inTable.filter(({ text }) => copy.endsWith(text)).length;

/** `isServed` is told where such a rule first stands, and where this one is due. */
function insert(
  rules: PlacedRule[],
  { names, present, textOf }: Place,
  isServed: (at: number, due: number) => boolean,
) {
  const chain: { text: string; handle?: number }[] = [...present];
  return rules
    .toSorted((a, b) => a.position - b.position)
    .flatMap((rule) => {
      const { json, text } = rule;
      if (!json || textOf(rule.chain, json) !== text) {
        throw new Error(`no plugin writes this rule: ${text}`);
      }
      const texts = chain.map((listed) => listed.text);
      const index = indexToReinsert(rule, texts);
      if (isServed(texts.indexOf(text), index)) return [];
      const handle = chain.slice(index).find((listed) => listed.handle !== undefined)?.handle;
      chain.splice(index, 0, { text });
      return [{ [handle === undefined ? "add" : "insert"]: { rule: { ...names, handle, ...json } } }];
    });
}

/** A driver's writes, each one transaction. */
export function nftWrites(programs: Programs, { tableOf, textOf }: Grammar): Writes {
  const transacting = (commandsFor: Commands) => async (sets: TableRules[]) => {
    const commands = [];
    const placed = sets.flatMap((set) => set.rules.map((rule) => ({ table: tableOf(set, rule), rule })));
    for (const [table, members] of Map.groupBy(placed, (each) => each.table)) {
      // Listed afresh: a table that was made anew since the sweep read it hands the same handles to other rules.
      const inTable = (await listNftTable(programs, table)).flatMap(({ rule }) =>
        rule ? { ...rule, text: textOf(rule.chain, rule) ?? JSON.stringify(rule.expr) } : [],
      );
      const rules = members.map(({ rule }) => rule);
      for (const [chain, inChain] of Map.groupBy(rules, (rule) => rule.chain)) {
        const names = { family: nftFamilyOf(table.family), table: table.name, chain };
        const present = inTable.filter((rule) => rule.chain === chain);
        commands.push(commandsFor(inChain, { names, present, inTable, textOf }));
      }
    }
    return runNft(programs, commands.flat());
  };
  return {
    remove: async (sets) => void (await transacting(deletions)(sets)),
    putBack: transacting(insertions),
    reorder: transacting(copies),
    restoreOrder: transacting(copyDeletions),
  };
}
