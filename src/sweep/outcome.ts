import { shortId } from "../host/text.ts";
import type { Store } from "../store/store.ts";
import type { Removal } from "../verdict/plan.ts";
import type { Reason, ReasonCode } from "../verdict/reason.ts";
import type { Reorder } from "../verdict/reorder.ts";

type TroubleCode =
  | ReasonCode
  | "bad-setting"
  | "corrupt-record"
  | "cut-short"
  | "del-mismatch"
  | "export-failed"
  | "flows-not-moved"
  | "install-failed"
  | "lock-lost"
  | "lock-not-held"
  | "no-follow-up"
  | "no-watchdog"
  | "out-of-time"
  | "port-blocked"
  | "rules-left"
  | "store-failed"
  | "write-failed";

/** Something that went wrong on our side. */
export interface Trouble extends Reason<TroubleCode> {
  /** Work is left that a later sweep may get done. */
  mayMend?: boolean;
}

/** What a run did to the node, filled in as it goes. */
export interface Outcome {
  removed: Removal[];
  /** Planned, but left in place by `--dry-run` or by a network's report mode. */
  withheld: Removal[];
  failed: { removal: Removal; trouble: Trouble }[];
  putBack: Removal[];
  /** Left in place, since another plugin was at work on their containers. */
  deferred: Removal[];
  /** For `undo`, those that it has reversed. */
  reordered: Reorder[];
  withheldReorders: Reorder[];
  /** Something could not be read or changed. */
  problems: Trouble[];
  warnings: Trouble[];
}

export const emptyOutcome = (): Outcome => ({
  removed: [],
  withheld: [],
  failed: [],
  putBack: [],
  deferred: [],
  reordered: [],
  withheldReorders: [],
  problems: [],
  warnings: [],
});

/** The removals that went through, and were not put back. */
export function lastingRemovals({ removed, putBack }: Outcome): Removal[] {
  const undone = new Set(putBack.map(({ tables }) => tables));
  return removed.filter(({ tables }) => !undone.has(tables));
}

export const hasWorkLeft = ({ failed, problems, warnings }: Outcome): boolean =>
  failed.length > 0 || [...problems, ...warnings].some(({ mayMend }) => mayMend);

export const withoutRepeats = (troubles: Trouble[]): Trouble[] => [
  ...new Map(troubles.map(({ code, reason }) => [reason, { code, reason }])).values(),
];

/** All that went wrong, with the removals that failed for one cause as one. */
export function problemsOf({ problems, failed }: Outcome): Trouble[] {
  const failures = [...Map.groupBy(failed, ({ trouble }) => trouble.reason).values()].flatMap(([first, ...more]) => {
    if (!first) return [];
    const whose = `${shortId(first.removal.id ?? "an unknown owner")}${more.length > 0 ? ` and ${more.length} more` : ""}`;
    return { code: first.trouble.code, reason: `cannot remove the rules of ${whose}: ${first.trouble.reason}` };
  });
  return withoutRepeats([...problems, ...failures]);
}

/** Puts trouble where operators look for it: runtimes discard the stderr of a plugin that succeeds. */
export function recordTrouble(store: Store, outcome: Outcome): Trouble[] {
  const problems = problemsOf(outcome);
  const troubles = [...problems, ...withoutRepeats(outcome.warnings)];
  store.journal(troubles.map((trouble) => ({ event: "warning", ...trouble })));
  store.raiseTally("errors", problems.length);
  return troubles;
}
