// The first matching rule wins, so a rule that is put back must return to its place.
import type { DnatPath, PlacedRule } from "./rules.ts";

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

/**
 * An nftables rule's copy, placed just before a blocker. One in the chain for single host addresses gets the blocker's
 * address, since no other check stands before that chain.
 */
export function copyAhead(live: DnatPath, blocker: DnatPath): PlacedRule {
  const { forward } = live;
  // Between the chains of two networks, the jumps decide.
  const isApart = live.rule.chain !== blocker.rule.chain;
  const rule = (isApart && live.jump) || live.rule;
  const { chain, position, text, json } = (isApart && blocker.jump) || blocker.rule;
  const place = { chain, position, before: text };
  if (chain === rule.chain || forward.hostIP || !rule.json) return { ...place, text: rule.text, json: rule.json };
  const match = text.split(" ", 3).join(" ");
  const expr = [json?.expr[0], ...rule.json.expr];
  return { ...place, text: `${match} ${rule.text}`, json: { ...rule.json, expr } };
}
