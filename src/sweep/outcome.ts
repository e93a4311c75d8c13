import type { Result } from "../host/failure.ts";
import { shortId } from "../host/text.ts";
import type { Store } from "../store/store.ts";
import type { Reason, ReasonCode } from "../verdict/reason.ts";
import type { Removal } from "../verdict/removal.ts";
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

/**
 * - `withheld`: planned, but left in place by `--dry-run` or by a network's report mode.
 * - `deferred`: left in place, since another plugin was at work on its container.
 */
export type RemovalResult =
  | { status: "removed" | "put-back" | "withheld" | "deferred"; removal: Removal }
  | { status: "failed"; removal: Removal; trouble: Trouble };
type Status = RemovalResult["status"];

/** What a run did to the node, filled in as it goes. */
export interface Outcome {
  /** By each removal as it was planned, what became of it in the end. */
  removals: Map<Removal, RemovalResult>;
  /** For `undo`, those that it has reversed. */
  reordered: Reorder[];
  withheldReorders: Reorder[];
  /** Something could not be read or changed. */
  problems: Trouble[];
  warnings: Trouble[];
}

export const emptyOutcome = (): Outcome => ({
  removals: new Map(),
  reordered: [],
  withheldReorders: [],
  problems: [],
  warnings: [],
});

export function absorb(outcome: Outcome, later: Outcome): void {
  for (const [planned, result] of later.removals) outcome.removals.set(planned, result);
  outcome.reordered.push(...later.reordered);
  outcome.problems.push(...later.problems);
  outcome.warnings.push(...later.warnings);
}

export function settle({ removals }: Outcome, status: "withheld" | "deferred", planned: Iterable<Removal>): void {
  for (const removal of planned) removals.set(removal, { status, removal });
}

export const removalsWith = ({ removals }: Outcome, ...statuses: Status[]): Removal[] =>
  [...removals.values()].flatMap(({ status, removal }) => (statuses.includes(status) ? removal : []));

export const failedRemovals = ({ removals }: Outcome) =>
  [...removals.values()].filter((each) => each.status === "failed");

/** For a plan that is out of date. */
export function forget({ removals }: Outcome, ...statuses: Status[]): void {
  for (const [planned, { status }] of removals) if (statuses.includes(status)) removals.delete(planned);
}

export const hasWorkLeft = (outcome: Outcome): boolean =>
  failedRemovals(outcome).length > 0 || [...outcome.problems, ...outcome.warnings].some(({ mayMend }) => mayMend);

/** For a write whose failure ends nothing. Returns whether it succeeded. */
export function noted({ problems }: Outcome, write: Result<void>): boolean {
  if (!write.ok) problems.push({ code: "write-failed", reason: write.error.message });
  return write.ok;
}

export const withoutRepeats = (troubles: Trouble[]): Trouble[] => [
  ...new Map(troubles.map(({ code, reason }) => [reason, { code, reason }])).values(),
];

/** All that went wrong, with the removals that failed for one cause as one. */
export function problemsOf(outcome: Outcome): Trouble[] {
  const failures = [...Map.groupBy(failedRemovals(outcome), ({ trouble }) => trouble.reason).values()].flatMap(
    ([first, ...more]) => {
      if (!first) return [];
      const whose = `${shortId(first.removal.id ?? "an unknown owner")}${more.length > 0 ? ` and ${more.length} more` : ""}`;
      return { code: first.trouble.code, reason: `cannot remove the rules of ${whose}: ${first.trouble.reason}` };
    },
  );
  return withoutRepeats([...outcome.problems, ...failures]);
}

/** Puts trouble where operators look for it: runtimes discard the stderr of a plugin that succeeds. */
export function recordTrouble(store: Store, outcome: Outcome): Trouble[] {
  const problems = problemsOf(outcome);
  const troubles = [...problems, ...withoutRepeats(outcome.warnings)];
  store.journal(troubles.map((trouble) => ({ event: "warning", ...trouble })));
  store.raiseTally("errors", problems.length);
  return troubles;
}
