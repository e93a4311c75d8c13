// The results of changes, and how they are selected, counted and reported.

import { distinctBy } from "../host/collections.ts";
import { Failure } from "../host/failure.ts";
import { shortId } from "../host/text.ts";
import type { Store } from "../store/store.ts";
import type { Removal } from "../verdict/removal.ts";
import { type Change, isReversal } from "./change.ts";
import type { Env } from "./env.ts";

/**
 * - `withheld`: not made, because of `--dry-run` or report mode.
 * - `deferred`: not made, because the rules' writer was at work, or had just given their address to a pod.
 * - `reverted`: made, and then put back by the recheck.
 * - `needless`: a reversal that found everything in place.
 */
type Status = "done" | "withheld" | "deferred" | "reverted" | "needless" | "failed";

export interface ChangeResult {
  /** A removal that is done lists only the leases and files that were really removed. */
  change: Change;
  status: Status;
  /** A reversal continues after a step has failed, so it can have a failure and still be `done`. */
  failure?: Failure;
  /** It failed, and certainly changed nothing. */
  isRefused?: boolean;
}

export const withStatus = (status: Status, changes: Change[], failure?: Failure): ChangeResult[] =>
  changes.map((change) => ({ change, status, failure }));

export const changesIn = <Kind extends Change["kind"]>(results: ChangeResult[], kind: Kind, ...statuses: Status[]) =>
  results
    .filter(({ status }) => statuses.includes(status))
    .map(({ change }) => change)
    .filter((change): change is Change & { kind: Kind } => change.kind === kind);

/** The removals that a recheck put back, each with the recheck's reason. */
export const putBackIn = (results: ChangeResult[]): Removal[] =>
  changesIn(results, "put-back", "done").flatMap(({ of, code, reason }) =>
    of.kind === "remove" ? { ...of, code, reason } : [],
  );

export const failedRemovalsIn = (results: ChangeResult[]): { removal: Removal; failure: Failure }[] =>
  results.flatMap(({ change, failure }) => (change.kind === "remove" && failure ? { removal: change, failure } : []));

/** Whether a result is kept when the sweep plans again. Other results are replaced by those of the new plan. */
export const isFinal = ({ change, status }: ChangeResult): boolean =>
  isReversal(change) || status === "done" || status === "reverted";

/** The failures, worded for an operator. Changes that failed with the same error are reported together. */
export function failuresIn(results: ChangeResult[]): Failure[] {
  const failures = results.flatMap(({ change, failure }) => (failure ? { change, failure } : []));
  const causeOf = ({ change, failure }: (typeof failures)[number]) =>
    `${change.kind} ${isReversal(change) && change.id} ${failure.message}`;
  return [...Map.groupBy(failures, causeOf).values()].flatMap(([first, ...more]) => {
    if (!first) return [];
    const { change, failure } = first;
    const owner = change.id ? shortId(change.id) : "an unknown owner";
    const whose = more.length > 0 ? `${owner} and ${more.length} more` : owner;
    const message = `cannot ${goalOf(change, whose)}: ${failure.message}`;
    return new Failure(failure.code, message, { retry: change.kind === "remove" });
  });
}

/**
 * Raises the counters of the metrics. Removals of leftovers, and those that portmap was about to make, do not count.
 */
export function countChanges(store: Store, results: ChangeResult[]): void {
  const counted = changesIn(results, "remove", "done").filter(
    ({ isPortmapsJob, cause }) => !isPortmapsJob && cause !== "unused",
  );
  store.raiseTally("removed", distinctBy(counted, (removal) => removal.id ?? removal).length);
  store.raiseTally("reordered", changesIn(results, "reorder", "done").length);
}

/**
 * Writes the logged failures to the journal, because runtimes discard the stderr of a plugin that succeeds. Returns the
 * failures, without repeats.
 */
export function journalFailures({ store, failures }: Env): Failure[] {
  const problems = distinctBy(failures.problems, ({ message }) => message);
  const warnings = distinctBy(failures.warnings, ({ message }) => message);
  const all = [...problems, ...warnings];
  store.journal(all.map(({ code, message }) => ({ event: "warning", code, reason: message })));
  store.raiseTally("errors", problems.length);
  return all;
}

function goalOf(change: Change, whose: string): string {
  if (change.kind === "remove") return `remove the rules of ${whose}`;
  if (change.kind === "reorder") return "put a live pod's rules ahead";
  if (!isReversal(change)) return change.kind === "flush" ? "delete the flows" : `repair ${whose}`;
  return change.of.kind === "remove" ? `put back all of ${whose}` : `put the rules of ${whose} ahead again`;
}
