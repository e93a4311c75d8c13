// One sweep: read the rules, gather evidence, judge each owner, remove the dead owners' rules, recheck, and then move
// live pods' rules ahead of any that still block them.
//
// Other programs change the rules at the same time, so a plan can be out of date when it is applied. The sweep then
// makes another pass, with a new reading and a new plan.

import { inBlocks } from "../host/collections.ts";
import { attempt, attemptAsync, Failure, okValue } from "../host/failure.ts";
import { isLeftToPortmap } from "../verdict/calls.ts";
import { failedRuntimes } from "../verdict/evidence.ts";
import type { Owner } from "../verdict/owners.ts";
import { plan } from "../verdict/plan.ts";
import { type Removal, type Subject, textsIn } from "../verdict/removal.ts";
import { type Overtake, planReorders } from "../verdict/reorder.ts";
import { readFailures, type Survey, type SurveyOptions } from "../verdict/survey.ts";
import type { ListScope } from "../writers/driver.ts";
import { isByPlugin } from "../writers/writers.ts";
import { apply, type LockedEnv, underLock, whyStop } from "./apply.ts";
import { isReversal } from "./change.ts";
import type { Env } from "./env.ts";
import { finishFlushes } from "./flush.ts";
import { pruneStore } from "./housekeeping.ts";
import type { Policy } from "./policy.ts";
import { recheckPending, removeAndRecheck } from "./recheck.ts";
import { type ChangeResult, changesIn, countChanges, failedRemovalsIn, isFinal, withStatus } from "./results.ts";
import { survey } from "./survey.ts";

const MOST_PASSES = 3;

/** Small enough for a plugin call to finish a batch in time, and for iptables-nft to fetch only the chains it needs. */
const BATCH_OWNERS = 500;

export interface SweepOptions extends SurveyOptions {
  scope: ListScope;
  policyOf(network?: string): Pick<Policy, "mode" | "collectAll">;
  /** Set by plugin calls and `watch`. The sweep removes in batches, and skips rules that portmap is about to remove. */
  isAutomatic?: boolean;
  /** Whether a call is waiting for the removal of this owner's rules. Such owners are removed first. */
  isUrgent?(owner: Owner): boolean;
}

export interface SweepResult {
  /** The node before any change. */
  found: Survey;
  /** The node as the last pass read it, and the changes of that pass. */
  lastPass: { found: Survey; results: ChangeResult[] };
  /** The results of all passes, without those that a later pass has replaced. */
  results: ChangeResult[];
}

export const sweep = (env: Env, options: SweepOptions): Promise<SweepResult> =>
  underLock(env, (locked) => sweepAndPrune(locked, options));

/** Sweeps, finishes the conntrack flushes that earlier runs left, and brings the data directory up to date. */
export async function sweepAndPrune(env: LockedEnv, options: SweepOptions): Promise<SweepResult> {
  const started = performance.now();
  const earlierNotes = attempt(() => env.store.pending.keys());
  const swept = await sweepRules(env, options);
  if (env.isDryRun) return swept;
  await finishFlushes(env, okValue(earlierNotes) ?? []);
  const seconds = (performance.now() - started) / 1000;
  const pruned = earlierNotes.ok
    ? attempt(() => pruneStore(env, swept.found, swept.results, { ...options, seconds }))
    : earlierNotes;
  if (!pruned.ok) env.failures.warn("store-failed", `cannot update the ledger: ${pruned.error.message}`);
  return swept;
}

/** Makes passes until nothing is left to do, `MOST_PASSES` is reached, or the sweep must stop. */
export async function sweepRules(env: LockedEnv, options: SweepOptions): Promise<SweepResult> {
  let results = env.isDryRun ? [] : await recheckPending(env, options.calls);
  let firstSurvey: Survey | undefined;
  for (let pass = 1; ; pass++) {
    const { found, planned } = await surveyAndPlan(env, options);
    if (!firstSurvey) logReadFailures(env, found);
    firstSurvey ??= found;

    const isLast = pass === MOST_PASSES;
    const earlierFailure = failedRemovalsIn(results)[0]?.failure;
    const removalResults = await removeDue(env, planned, found, { ...options, isolate: isLast, earlierFailure });
    const passResults = [...removalResults, ...(await reorderDue(env, planned, removalResults, found, options))];
    // This pass replaces what earlier passes withheld, deferred or failed to do. But if it could not read a table and
    // tried no removal, it does not show that an earlier failure is over.
    const keepsFailures =
      found.facts.evidence.rules.failures.length > 0 && removalResults.every(({ status }) => status === "withheld");
    results = [...results.filter((result) => isFinal(result) || (keepsFailures && result.failure)), ...passResults];

    const isSettled = !passResults.some(needsAnotherPass) && failedRemovalsIn(results).length === 0;
    if (!isSettled && !isLast && !whyStop(env)) continue;
    countChanges(env.store, results);
    return { found: firstSurvey, lastPass: { found, results: passResults }, results };
  }
}

function needsAnotherPass({ change, status }: ChangeResult): boolean {
  if (status === "withheld" || status === "deferred" || isReversal(change)) return false;
  // After a reorder, another pod's rule may be free to move ahead. A failed reorder is tried again.
  if (change.kind !== "remove") return true;
  // A namespace that is being torn down has a process and no address, like that of a running VM. So the recheck may
  // have put back a dead pod's rules, and the owner is judged again.
  if (status === "reverted") return true;
  // CRI-O rewrites its chains from a listing of its own, which may still have the rules that were just removed.
  return !change.tables.every(isByPlugin);
}

async function surveyAndPlan(env: Env, options: SweepOptions): Promise<{ found: Survey; planned: Removal[] }> {
  const { isAutomatic, isUrgent = () => false } = options;
  // `isLeftToPortmap` needs links that were read before the rules. If they cannot be read, the survey reports that.
  const links = isAutomatic ? okValue(await attemptAsync(env.dataplane.readLinks)) : undefined;
  const found = await survey(env, options.scope, options);
  const { urgent = [], other = [] } = Object.groupBy(found.judgements, ({ owner }) =>
    isUrgent(owner) ? "urgent" : "other",
  );
  const notLeftToPortmap = other.filter((judgement) => !(links && isLeftToPortmap(judgement, links, found.facts.now)));
  const chosen = { ...found, judgements: [...urgent, ...notLeftToPortmap] };
  const withOrphans = !options.only;
  return { found, planned: plan(chosen, (network) => options.policyOf(network).collectAll, withOrphans) };
}

const isEnforced = ({ isDryRun }: Env, { policyOf }: SweepOptions, { network }: Subject) =>
  !isDryRun && policyOf(network).mode === "enforce";

/**
 * Makes the planned removals whose networks enforce, and withholds the others. If the sweep must stop, the remaining
 * removals fail with `earlierFailure` if there is one, because it says more than "time ran out".
 */
async function removeDue(
  env: LockedEnv,
  planned: Removal[],
  found: Survey,
  options: SweepOptions & { isolate: boolean; earlierFailure?: Failure },
): Promise<ChangeResult[]> {
  const { due = [], withheld = [] } = Object.groupBy(planned, (removal) =>
    isEnforced(env, options, removal) ? "due" : "withheld",
  );
  const results = [withStatus("withheld", withheld)];
  for (const batch of inBlocks(due, options.isAutomatic ? BATCH_OWNERS : due.length)) {
    const stop = whyStop(env);
    results.push(
      stop
        ? withStatus("failed", batch, options.earlierFailure ?? stop)
        : await removeAndRecheck(env, batch, found, options),
    );
  }
  return results.flat();
}

/** Moves live pods' rules ahead of those that still block them. Both owners' networks must be in enforce mode. */
async function reorderDue(
  env: LockedEnv,
  planned: Removal[],
  removalResults: ChangeResult[],
  found: Survey,
  options: SweepOptions,
): Promise<ChangeResult[]> {
  const isAllowed = ({ live, blocker }: Overtake) =>
    [live, blocker].every(({ judgement }) => isEnforced(env, options, judgement.owner));
  const due = planReorders(found, textsIn(changesIn(removalResults, "remove", "done")), isAllowed);
  // Report what enforce mode would reorder after it had made all planned removals.
  const notAllowed = planReorders(found, textsIn(planned), (overtake) => !isAllowed(overtake));
  const withheld = withStatus("withheld", notAllowed);
  if (due.length === 0) return withheld;
  const stop = whyStop(env);
  return [
    ...withheld,
    ...(stop ? withStatus("failed", due, new Failure("write-failed", stop.message)) : await apply(env, due)),
  ];
}

/** A runtime that did not answer is only a warning, unless its answer could have settled an unsure owner of rules. */
function logReadFailures({ failures }: Env, found: Survey): void {
  failures.problems.push(...readFailures(found));
  const wasNeeded = found.judgements.some(
    ({ verdict, owner, obstacle }) => verdict === "unsure" && owner.removable === "rules" && !obstacle,
  );
  for (const { reason } of failedRuntimes(found.facts.evidence))
    failures[wasNeeded ? "problem" : "warn"]("runtime-failed", reason);
}
