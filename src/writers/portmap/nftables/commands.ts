// Rules in, `nft -j` commands out. They may come from the journal, so each rule is checked again.

import { distinctBy } from "../../../host/collections.ts";
import { indexToReinsert } from "../../placement.ts";
import type { PlacedRule } from "../../rules.ts";
import type { ListedRule } from "./listing.ts";
import { shapeOf } from "./shapes.ts";

/** One chain, as it is now. */
export interface Place {
  /** Its family, table and name, as a command has them. */
  names: object;
  present: ListedRule[];
  /** The rules of all chains of its table. */
  inTable: ListedRule[];
}

export type Commands = (rules: PlacedRule[], place: Place) => object[];

const noLongerThere = (text?: string) => new Error(`this rule is no longer there: ${text}`);

export const deletions: Commands = (rules, { names, present }) => {
  const byText = Map.groupBy(present, ({ text }) => text);
  return rules.map(({ text }) => {
    const handle = byText.get(text)?.shift()?.handle;
    if (handle === undefined) throw noLongerThere(text);
    return { delete: { rule: { ...names, handle } } };
  });
};

export const insertions: Commands = (rules, place) => insert(rules, place, (at) => at !== -1);

/** A copy of a rule that has gone would lead to a dead pod. */
export const copies: Commands = (rules, place) => {
  for (const { text, before } of rules) {
    if (likenessesOf(text, place) === 0) throw noLongerThere(text);
    if (!place.present.some((listed) => listed.text === before)) throw noLongerThere(before);
  }
  return insert(rules, place, (at, due) => at !== -1 && at < due);
};

/** Never a pod's only rule, as after its ID has come back. */
export const copyDeletions: Commands = (rules, place) => {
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
function insert(rules: PlacedRule[], { names, present }: Place, isServed: (at: number, due: number) => boolean) {
  const chain: { text: string; handle?: number }[] = [...present];
  return rules
    .toSorted((a, b) => a.position - b.position)
    .flatMap((rule) => {
      const { json, text } = rule;
      if (!json || shapeOf(rule.chain, json.expr, json.comment)?.text !== text) {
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
