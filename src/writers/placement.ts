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

export interface ListedRule {
  text: string;
  /** nftables only. */
  handle?: number;
}

interface CursorRule extends ListedRule {
  isAhead?: boolean;
  isDeleted?: boolean;
}

/**
 * A chain as a batch of commands changes it, with a cursor between two rules. A batch goes in the order of positions, so
 * the cursor passes each rule about once, where a search from the top for each command would take quadratic time.
 */
export function chainCursor(present: ListedRule[]) {
  const ahead: CursorRule[] = [];
  /** The last is the next in the chain. */
  const behind = present.map(({ text, handle }): CursorRule => ({ text, handle })).reverse();
  const byText = Map.groupBy(behind.toReversed(), ({ text }) => text);
  const firstWith = (text?: string) => (text === undefined ? undefined : byText.get(text)?.[0]);

  function step(from: CursorRule[], to: CursorRule[]): void {
    const entry = from.pop();
    if (!entry || entry.isDeleted) return;
    entry.isAhead = to === ahead;
    to.push(entry);
  }
  return {
    /** Goes to where the rule belongs, and returns the number of rules ahead of that place. */
    seek({ before, position }: PlacedRule): number {
      const anchor = firstWith(before);
      const index = Math.max(position - 1, 0);
      while (anchor ? anchor.isAhead : ahead.length > index) step(ahead, behind);
      while (anchor ? behind.at(-1) !== anchor : ahead.length < index && behind.length > 0) step(behind, ahead);
      return ahead.length;
    },
    has: (text?: string): boolean => firstWith(text) !== undefined,
    hasAhead: (text: string): boolean => firstWith(text)?.isAhead ?? false,
    /** The first rule behind the cursor that passes the test. */
    next: (test: (rule: ListedRule) => boolean = () => true): ListedRule | undefined =>
      behind.findLast((entry) => !entry.isDeleted && test(entry)),
    /** Puts a rule just ahead of the cursor. No rule with its text may be ahead already. */
    insert(text: string): void {
      const entry = { text, isAhead: true };
      ahead.push(entry);
      byText.set(text, [entry, ...(byText.get(text) ?? [])]);
    },
    /** Deletes the first rule with this text, which must be behind the cursor. */
    delete(text: string): void {
      const entry = byText.get(text)?.shift();
      if (entry) entry.isDeleted = true;
    },
  };
}

export type ChainCursor = ReturnType<typeof chainCursor>;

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
