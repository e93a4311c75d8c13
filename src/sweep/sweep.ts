// One sweep: read the rules, gather evidence, judge each owner, remove the dead ones' rules, recheck, and then put live
// pods' rules ahead of any that still block them.

import { inBlocks } from "../host/collections.ts";
import { attempt, attemptAsync, type Failure, okValue } from "../host/failure.ts";
import { isLeftToPlugin } from "../verdict/calls.ts";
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

/** Few enough owners for a call with a deadline to finish a batch, and for iptables-nft to fetch only their chains. */
const BATCH_OWNERS = 500;

export interface SweepOptions extends SurveyOptions {
  scope: ListScope;
  policyOf(network?: string): Pick<Policy, "mode" | "collectAll">;
  /** No operator asked for it. It removes in batches, and skips the rules that portmap is about to remove. */
  isAutomatic?: boolean;
  /** A call is waiting for this owner's rules to go, so they go first. */
  isUrgent?(owner: Owner): boolean;
}

export interface SweepResult {
  /** The node before any change. */
  found: Survey;
  /** The node as the last pass read it, and the changes of that pass. */
  lastPass: { found: Survey; results: ChangeResult[] };
  results: ChangeResult[];
}

export const sweep = (env: Env, options: SweepOptions): Promise<SweepResult> =>
  underLock(env, (locked) => sweepAndPrune(locked, options));

/** Also finishes the flushes that earlier runs left, and brings the data directory up to date. */
export async function sweepAndPrune(env: LockedEnv, options: SweepOptions): Promise<SweepResult> {
  const started = performance.now();
  const unfinished = attempt(() => env.store.pending.keys());
  const swept = await sweepRules(env, options);
  if (env.isDryRun) return swept;
  await finishFlushes(env, okValue(unfinished) ?? []);
  const seconds = (performance.now() - started) / 1000;
  const pruned = unfinished.ok
    ? attempt(() => pruneStore(env, swept.found, swept.results, { ...options, seconds }))
    : unfinished;
  if (!pruned.ok) env.failures.warn("store-failed", `cannot update the ledger: ${pruned.error.message}`);
  return swept;
}

export async function sweepRules(env: LockedEnv, options: SweepOptions): Promise<SweepResult> {
  let results = env.isDryRun ? [] : await recheckPending(env, options.calls);
  let first: Survey | undefined;
  for (let pass = 1; ; pass++) {
    const { found, planned } = await surveyAndPlan(env, options);
    if (!first) logReadFailures(env, found);
    first ??= found;

    const isLast = pass === MOST_PASSES;
    const earlierFailure = failedRemovalsIn(results)[0]?.failure;
    const removed = await removeDue(env, planned, found, { ...options, isolate: isLast, earlierFailure });
    const latest = [...removed, ...(await reorderDue(env, planned, removed, found, options))];
    // A pass that could not read a table, and planned nothing, does not show that an earlier failure is over.
    const isBlind =
      found.facts.evidence.rules.failures.length > 0 && removed.every(({ status }) => status === "withheld");
    results = [...results.filter((result) => isFinal(result) || (isBlind && result.failure)), ...latest];

    const isSettled = !latest.some(needsAnotherPass) && failedRemovalsIn(results).length === 0;
    if (!isSettled && !isLast && !whyStop(env)) continue;
    countChanges(env.store, results);
    return { found: first, lastPass: { found, results: latest }, results };
  }
}

function needsAnotherPass({ change, status }: ChangeResult): boolean {
  if (status === "withheld" || status === "deferred" || isReversal(change)) return false;
  // After a reorder, another pod's rule may be free to move ahead.
  if (change.kind !== "remove") return true;
  // A namespace that is being torn down has a process and no address, as a VM's has, so its rules may have been put back.
  if (status === "reverted") return true;
  // CRI-O rewrites its chains from a listing of its own, which may still have the rules that were just removed.
  return !change.tables.every(isByPlugin);
}

async function surveyAndPlan(env: Env, options: SweepOptions): Promise<{ found: Survey; planned: Removal[] }> {
  const { isAutomatic, isUrgent = () => false } = options;
  // If the links cannot be read, the survey reports that.
  const links = isAutomatic ? okValue(await attemptAsync(env.dataplane.readLinks)) : undefined;
  const found = await survey(env, options.scope, options);
  const { urgent = [], other = [] } = Object.groupBy(found.judgements, ({ owner }) =>
    isUrgent(owner) ? "urgent" : "other",
  );
  const ours = other.filter((judgement) => !(links && isLeftToPlugin(judgement, links, found.facts.now)));
  const chosen = { ...found, judgements: [...urgent, ...ours] };
  return { found, planned: plan(chosen, (network) => options.policyOf(network).collectAll, !options.only) };
}

const isEnforced = ({ isDryRun }: Env, { policyOf }: SweepOptions, { network }: Subject) =>
  !isDryRun && policyOf(network).mode === "enforce";

/** If the sweep must stop, the removals that are left fail with `earlierFailure`, which says more than "time ran out". */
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

/** A reorder is made only if the networks of both pods enforce. */
async function reorderDue(
  env: LockedEnv,
  planned: Removal[],
  removed: ChangeResult[],
  found: Survey,
  options: SweepOptions,
): Promise<ChangeResult[]> {
  const isAllowed = ({ live, blocker }: Overtake) =>
    [live, blocker].every(({ judgement }) => isEnforced(env, options, judgement.owner));
  const due = planReorders(found, textsIn(changesIn(removed, "remove", "done")), isAllowed);
  const withheld = withStatus(
    "withheld",
    planReorders(found, textsIn(planned), (pass) => !isAllowed(pass)),
  );
  if (due.length === 0) return withheld;
  const stop = whyStop(env);
  return [...withheld, ...(stop ? withStatus("failed", due, stop) : await apply(env, due))];
}

/** A runtime that did not answer is a problem only if that left an owner with rules unsure. */
function logReadFailures({ failures }: Env, found: Survey): void {
  failures.problems.push(...readFailures(found));
  const wasNeeded = found.judgements.some(
    ({ verdict, owner, obstacle }) => verdict === "unsure" && owner.removable === "rules" && !obstacle,
  );
  for (const { reason } of failedRuntimes(found.facts.evidence))
    failures[wasNeeded ? "problem" : "warn"]("runtime-failed", reason);
}
