// What became of the changes that a run planned.

import { distinctBy } from "../host/collections.ts";
import { Failure } from "../host/failure.ts";
import { shortId } from "../host/text.ts";
import type { Store } from "../store/store.ts";
import type { Removal } from "../verdict/removal.ts";
import { type Change, isReversal } from "./change.ts";
import type { Env } from "./env.ts";

/**
 * - `withheld`: not made, because of `--dry-run` or report mode.
 * - `deferred`: not made, because the rules' writer was at work on that container.
 * - `reverted`: made, and then taken back by the recheck.
 * - `needless`: a reversal that found everything in place.
 */
type Status = "done" | "withheld" | "deferred" | "reverted" | "needless" | "failed";

export interface ChangeResult {
  /** A removal that is done lists only the leases and files that really went. */
  change: Change;
  status: Status;
  /** A reversal goes on after a step has failed, so it can be done and still have one. */
  failure?: Failure;
}

export const withStatus = (status: Status, changes: Change[], failure?: Failure): ChangeResult[] =>
  changes.map((change) => ({ change, status, failure }));

export const changesIn = <Kind extends Change["kind"]>(results: ChangeResult[], kind: Kind, ...statuses: Status[]) =>
  results
    .filter(({ status }) => statuses.includes(status))
    .map(({ change }) => change)
    .filter((change): change is Change & { kind: Kind } => change.kind === kind);

/** The removals that a recheck took back, each with the recheck's reason. */
export const putBackIn = (results: ChangeResult[]): Removal[] =>
  changesIn(results, "put-back", "done").flatMap(({ of, code, reason }) =>
    of.kind === "remove" ? { ...of, code, reason } : [],
  );

export const failedRemovalsIn = (results: ChangeResult[]): { removal: Removal; failure: Failure }[] =>
  results.flatMap(({ change, failure }) => (change.kind === "remove" && failure ? { removal: change, failure } : []));

/** Whether a later plan leaves this result standing. It replaces what was only planned, or has failed. */
export const isFinal = ({ change, status }: ChangeResult): boolean =>
  isReversal(change) || status === "done" || status === "reverted";

/** For an operator. Removals that failed for one cause are told as one. */
export function failuresIn(results: ChangeResult[]): Failure[] {
  const failures = results.flatMap(({ change, failure }) => (failure ? { change, failure } : []));
  const causeOf = ({ change, failure }: (typeof failures)[number]) =>
    `${change.kind} ${isReversal(change) && change.id} ${failure.message}`;
  return [...Map.groupBy(failures, causeOf).values()].flatMap(([first, ...more]) => {
    if (!first) return [];
    const { change, failure } = first;
    const whose = `${change.id ? shortId(change.id) : "an unknown owner"}${more.length > 0 ? ` and ${more.length} more` : ""}`;
    const message = `cannot ${goalOf(change, whose)}: ${failure.message}`;
    return new Failure(failure.code, message, { retry: change.kind === "remove" });
  });
}

function goalOf(change: Change, whose: string): string {
  if (change.kind === "remove") return `remove the rules of ${whose}`;
  if (change.kind === "reorder") return "put a live pod's rules ahead";
  if (!isReversal(change)) return change.kind === "flush" ? "delete the flows" : `repair ${whose}`;
  return change.of.kind === "remove" ? `put back all of ${whose}` : `put the rules of ${whose} ahead again`;
}

/** Raises the counters behind the metrics. A removal that portmap was about to make, or of leftovers, is not counted. */
export function countChanges(store: Store, results: ChangeResult[]): void {
  const rescues = changesIn(results, "remove", "done").filter(
    ({ isPortmapsJob, cause }) => !isPortmapsJob && cause !== "unused",
  );
  store.raiseTally("removed", distinctBy(rescues, (removal) => removal.id ?? removal).length);
  store.raiseTally("reordered", changesIn(results, "reorder", "done").length);
}

/** Runtimes discard the stderr of a plugin that succeeds, so failures go to the journal. Returns them, without repeats. */
export function journalFailures({ store, failures }: Env): Failure[] {
  const [problems = [], warnings = []] = [failures.problems, failures.warnings].map((some) =>
    distinctBy(some, ({ message }) => message),
  );
  const all = [...problems, ...warnings];
  store.journal(all.map(({ code, message }) => ({ event: "warning", code, reason: message })));
  store.raiseTally("errors", problems.length);
  return all;
}
