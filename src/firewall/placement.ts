// The first matching rule wins, so a rule that is put back must return to its place.
import type { PlacedRule } from "./rules.ts";

/** A position past the end of any chain. */
export const LAST = 2 ** 30;

/** For each rule of a chain, the next one that is not among `leaving`. */
export function nextSurvivors(chain: string[], leaving: Set<string>): (string | undefined)[] {
  let next: string | undefined;
  return chain
    .toReversed()
    .map((text) => {
      const after = next;
      if (!leaving.has(text)) next = text;
      return after;
    })
    .reverse();
}

export function indexToReinsert({ before, position }: PlacedRule, chain: string[]): number {
  const anchor = before === undefined ? -1 : chain.indexOf(before);
  return anchor === -1 ? Math.min(Math.max(position - 1, 0), chain.length) : anchor;
}
