// read rules -> gather evidence -> judge -> plan -> journal -> remove -> move flows -> look again -> reorder

import { inBlocks } from "../host/collections.ts";
import { attempt, attemptAsync, succeeded } from "../host/failure.ts";
import { isLeftToPlugin } from "../verdict/calls/del.ts";
import { failedRuntimes } from "../verdict/evidence.ts";
import { type Inquiry, readFailures, type Survey } from "../verdict/inquiry.ts";
import type { Owner } from "../verdict/owners.ts";
import type { Pass } from "../verdict/passing.ts";
import { plan } from "../verdict/plan.ts";
import { type Removal, type Subject, textsIn } from "../verdict/removal.ts";
import { planReorders, type Reorder } from "../verdict/reorder.ts";
import { isByPlugin } from "../writers/port-writers.ts";
import type { ListScope } from "../writers/rules.ts";
import type { Env } from "./env.ts";
import { survey } from "./gather.ts";
import { pruneStore } from "./housekeeping.ts";
import { failedRemovals, forget, type Outcome, type RemovalResult, settle } from "./outcome.ts";
import type { Policy } from "./policy.ts";
import { lookAgain, removeAndLookAgain, unendedRemovals } from "./second-look.ts";
import { type Writer, withWriter } from "./writer.ts";

const MOST_ROUNDS = 3;
/** Few enough owners for a call with a deadline to get somewhere, and for iptables-nft to fetch their chains alone. */
const BATCH_OWNERS = 500;

export interface SweepOptions extends Inquiry {
  scope: ListScope;
  policyOf(network?: string): Pick<Policy, "mode" | "collectAll">;
  /** A sweep that nobody asked for removes in batches, and leaves to portmap what that is about to remove. */
  isAutomatic?: boolean;
  /** A call waits for this owner's rules to go, so they go first. */
  isUrgent?(owner: Owner): boolean;
  /** Changes nothing at all. */
  dryRun?: boolean;
}

/** The node as it was found. */
export interface Swept extends Survey {
  /** As it was last read. */
  latest: Survey;
  /** What was done after that: the text of the rules that went, and the reorders. */
  gone: Set<string>;
  reordered: Reorder[];
}

/** Returns the node as it was found. What was done is added to `outcome`. */
export async function sweep(env: Env, options: SweepOptions, outcome: Outcome): Promise<Survey> {
  if (!options.dryRun) return withWriter(env, outcome, (writer) => sweepAndPrune(writer, env, options, outcome));
  const found = await survey(env, options.scope, options);
  const planned = plan(found, (network) => options.policyOf(network).collectAll, !options.only);
  settle(outcome, "withheld", planned);
  outcome.withheldReorders = planReorders(found, textsIn(planned), () => true);
  noteFailures(found, outcome);
  return found;
}

/** For a caller that has a writer already. */
export async function sweepAndPrune(writer: Writer, env: Env, options: SweepOptions, outcome: Outcome): Promise<Swept> {
  const started = performance.now();
  const unflushed = attempt(() => env.store.pending.keys());
  const found = await sweepThrough(writer, env, options, outcome);
  if (unflushed.ok) await writer.finishFlushes(unflushed.value);
  const seconds = (performance.now() - started) / 1000;
  const kept = unflushed.ok ? attempt(() => pruneStore(env, found, outcome, { ...options, seconds })) : unflushed;
  if (!kept.ok)
    outcome.warnings.push({ code: "store-failed", reason: `cannot update the ledger: ${kept.error.message}` });
  return found;
}

/** The sweep itself. */
export async function sweepThrough(writer: Writer, env: Env, options: SweepOptions, outcome: Outcome): Promise<Swept> {
  const unended = attempt(() => unendedRemovals(env));
  if (unended.ok) await lookAgain(writer, env, outcome, unended.value, options.calls);
  else
    outcome.problems.push({
      code: "source-failed",
      reason: `cannot read the pending removals: ${unended.error.message}`,
    });

  // A batch fails when portmap or another sweep got there first. Then the plan is out of date: read and plan again.
  for (let round = 1, first: Survey | undefined; ; round++) {
    const { found, planned } = await surveyAndPlan(env, options);
    if (!first) noteFailures(found, outcome);
    first ??= found;
    const isLast = round === MOST_ROUNDS;
    await removeDue(writer, env, { found, planned, isolate: isLast }, options, outcome);

    const withStatus = (wanted: RemovalResult["status"]) =>
      planned.filter((removal) => outcome.removals.get(removal)?.status === wanted);
    const gone = textsIn(withStatus("removed"));
    const isReordering = (pass: Pass) =>
      [pass.live, pass.blocker].every(({ judgement }) => isEnforced(judgement.owner, options));
    const reorders = planReorders(found, gone, isReordering);
    outcome.withheldReorders = planReorders(found, textsIn(planned), (pass) => !isReordering(pass));
    const closed = reorders.length > 0 ? writer.closedBy() : undefined;
    const moved = reorders.length > 0 && !closed ? await writer.reorder(reorders) : succeeded(undefined);
    const failure = moved.ok ? closed?.reason : moved.error.message;

    // During teardown a namespace has a process and no address, as a VM's has. The second look then restores its rules,
    // so judge again. Do so after a reorder too, since another pod may now pass.
    // And after taking a runtime's rules: CRI-O rewrites its chains from a listing of its own, which may be older.
    const mayBeBack = withStatus("removed").filter(({ tables }) => !tables.every(isByPlugin));
    const isSettled = [failedRemovals(outcome), reorders, withStatus("put-back"), mayBeBack].every(
      ({ length }) => length === 0,
    );
    if (!isSettled && !isLast && !writer.closedBy()) continue;
    if (failure)
      outcome.problems.push({ code: "write-failed", reason: `cannot put a live pod's rules ahead: ${failure}` });
    return { ...first, latest: found, gone, reordered: failure ? [] : reorders };
  }
}

const isEnforced = ({ network }: Subject, { policyOf }: SweepOptions) => policyOf(network).mode === "enforce";

async function removeDue(
  writer: Writer,
  env: Env,
  { found, planned, isolate }: { found: Survey; planned: Removal[]; isolate: boolean },
  options: SweepOptions,
  outcome: Outcome,
): Promise<void> {
  const due = planned.filter((removal) => isEnforced(removal, options));
  forget(outcome, "withheld", "deferred");
  settle(
    outcome,
    "withheld",
    planned.filter((removal) => !isEnforced(removal, options)),
  );
  const earlierCause = failedRemovals(outcome)[0]?.trouble;
  // A table that cannot be read this round does not show that last round's failures are mended.
  if (due.length > 0 || found.facts.evidence.rules.failures.length === 0) forget(outcome, "failed");
  for (const batch of inBlocks(due, options.isAutomatic ? BATCH_OWNERS : due.length)) {
    const closed = writer.closedBy();
    if (!closed) await removeAndLookAgain(writer, env, batch, found, { calls: options.calls, isolate }, outcome);
    else
      for (const removal of batch)
        outcome.removals.set(removal, { status: "failed", removal, trouble: earlierCause ?? closed });
  }
}

async function surveyAndPlan(env: Env, options: SweepOptions): Promise<{ found: Survey; planned: Removal[] }> {
  const { isAutomatic, isUrgent = () => false } = options;
  // If the links cannot be read, the survey says so.
  const links = isAutomatic ? await attemptAsync(env.dataplane.readLinks) : undefined;
  const found = await survey(env, options.scope, options);
  const { urgent = [], other = [] } = Object.groupBy(found.judgements, ({ owner }) =>
    isUrgent(owner) ? "urgent" : "other",
  );
  const ours = other.filter((judgement) => !(links?.ok && isLeftToPlugin(judgement, links.value, found.facts.now)));
  const chosen = { ...found, judgements: [...urgent, ...ours] };
  return { found, planned: plan(chosen, (network) => options.policyOf(network).collectAll, !options.only) };
}

/** A runtime that failed is a problem only if that left something unsettled. */
function noteFailures(found: Survey, outcome: Outcome): void {
  outcome.problems.push(...readFailures(found));
  const wasNeeded = found.judgements.some(
    ({ verdict, owner, obstacle }) => verdict === "unsure" && owner.removable === "rules" && !obstacle,
  );
  (wasNeeded ? outcome.problems : outcome.warnings).push(...failedRuntimes(found.facts.evidence));
}
