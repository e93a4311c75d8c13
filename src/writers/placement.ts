// Works out where in a chain a rule is inserted. The first matching rule wins, so a rule that is put back must return
// to its old position.

import type { DnatPath, PlacedRule, TableRules } from "./rules.ts";

/** A position past the end of any chain. */
export const LAST = 2 ** 30;

/** The same rules, to be put behind all others in their chains. */
export const placedLast = (table: TableRules): TableRules => ({
  ...table,
  rules: table.rules.map((rule) => ({ ...rule, before: undefined, position: LAST + rule.position })),
});

export interface ListedRule {
  text: string;
  /** nftables only. */
  handle?: number;
}

interface CursorRule extends ListedRule {
  isAhead?: boolean;
  isDeleted?: boolean;
}

export type ChainCursor = ReturnType<typeof chainCursor>;

/** For each rule of a chain, the next rule that is not in `leaving`. */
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

/**
 * Models a chain while a batch of commands changes it, with a cursor between two rules. "Ahead" means earlier in the
 * chain than the cursor, and "behind" later. A batch is sorted by position, so the cursor passes each rule about once.
 * Searching from the top for each command would take quadratic time.
 */
export function chainCursor(present: ListedRule[]) {
  const ahead: CursorRule[] = [];
  /** In reverse order: the last entry is the rule just after the cursor. */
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
    /**
     * Moves to just ahead of the rule `before` or, if that is absent, to `position`. Returns the number of rules ahead
     * of the cursor.
     */
    seek({ before, position }: PlacedRule): number {
      const anchor = firstWith(before);
      const index = Math.max(position - 1, 0);
      if (anchor) {
        while (anchor.isAhead) step(ahead, behind);
        while (behind.at(-1) !== anchor) step(behind, ahead);
      } else {
        while (ahead.length > index) step(ahead, behind);
        while (ahead.length < index && behind.length > 0) step(behind, ahead);
      }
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

/**
 * A copy of a live pod's nftables rule, placed just before the rule that blocks it. A copy that goes into the chain for
 * single host addresses also gets the blocker's address match, because nothing else limits which packets reach that
 * chain.
 */
export function copyAhead(live: DnatPath, blocker: DnatPath): PlacedRule {
  const { forward } = live;
  // If the rules are in the chains of two different networks, the order of their jumps decides.
  const inDifferentChains = live.rule.chain !== blocker.rule.chain;
  const rule = (inDifferentChains && live.jump) || live.rule;
  const { chain, position, text, json } = (inDifferentChains && blocker.jump) || blocker.rule;
  const place = { chain, position, before: text };
  if (chain === rule.chain || forward.hostIP || !rule.json) return { ...place, text: rule.text, json: rule.json };
  const addressMatch = text.split(" ", 3).join(" ");
  const expr = [json?.expr[0], ...rule.json.expr];
  return { ...place, text: `${addressMatch} ${rule.text}`, json: { ...rule.json, expr } };
}
