// Carries out changes: journals them, runs their steps, and flushes the conntrack flows of the changed rules.

import type { Forward } from "../cni/ports.ts";
import { attemptAsync, errorOf, Failure, hasCode, okValue } from "../host/failure.ts";
import type { Lock } from "../store/lock.ts";
import {
  type Change,
  isReversal,
  journalEventOf,
  STEP_ORDER,
  type StepItems,
  type StepKind,
  type Steps,
  stepsOf,
} from "./change.ts";
import { type Env, type StepWrites, withReserve } from "./env.ts";
import { prepareFlush } from "./flush.ts";
import { journalBefore } from "./journalling.ts";
import { type ChangeResult, withStatus } from "./results.ts";

const LOCK_PATIENCE_MS = { plugin: 1000, command: 5000 };

/** `apply` needs this type and only `underLock` makes it, so nothing is changed without trying for the lock. */
export interface LockedEnv extends Env {
  lock: Lock;
}

interface ApplyOptions {
  /** The key of the removals' note in `pending/`, which their journal entries carry too. */
  batch?: string;
  /** If a transaction fails, split it to find the changes at fault, so that the others are still made. */
  isolate?: boolean;
}

/** One change while its steps run. */
interface ChangeRun {
  change: Change;
  steps: Steps;
  /** The items of its steps that a write has really changed. */
  changed: Set<object>;
  errors: string[];
  /** False while every write was refused. After any other failure, such as a time-out, it may still have been made. */
  mayHaveWritten?: boolean;
}

/** Runs `action` under the ledger's lock. If the lock is not free in time, `action` runs without it, with a warning. */
export function underLock<Value>(env: Env, action: (locked: LockedEnv) => Promise<Value>): Promise<Value> {
  const { store, programs, budget, failures } = env;
  const patienceMs = Math.min(LOCK_PATIENCE_MS[env.caller], withReserve(2 * budget.removalMs, programs.deadline)());
  return store.withLock(patienceMs, (lock) => {
    if (lock.whyNotHeld) failures.warn("lock-not-held", lock.whyNotHeld);
    return action({ ...env, lock });
  });
}

/** Why no further removal or reorder may begin, or undefined if one may. Rules may always be put back. */
export function whyStop({ lock, programs, budget }: LockedEnv): Failure | undefined {
  if (lock.lost()) return new Failure("lock-lost", "another process took over the lock");
  return programs.deadline() < budget.recheckMs ? new Failure("out-of-time", "time ran out") : undefined;
}

/** Returns one result for each change, in their order. A failed write is a result, and is not thrown. */
export async function apply(env: LockedEnv, changes: Change[], options: ApplyOptions = {}): Promise<ChangeResult[]> {
  if (env.isDryRun) return withStatus("withheld", changes);
  // The flush is noted and the journal is written before any step runs, in case this process is killed.
  const nonReversals = changes.filter((change) => !isReversal(change));
  const flushOldTargets = prepareFlush(env, "forwarded", nonReversals.flatMap(forwardsTakenBy));
  const journalOutcome = journalBefore(env, nonReversals, options.batch);

  const runs = changes.map((change): ChangeRun => ({ change, steps: stepsOf(change), changed: new Set(), errors: [] }));
  for (const kind of STEP_ORDER) {
    await runStep(env.dataplane.write, kind, runs, options);
    // A flow that began while a rule was absent would keep bypassing the restored rule. This comes before the leases,
    // which may have to wait for a lock.
    if (kind === "putBackRules") await prepareFlush(env, "all", runs.flatMap(forwardsRestoredBy))();
  }
  const results = runs.map(resultOf);

  const failures = new Map<Change, Failure>();
  for (const { change, failure } of results) if (failure && !isReversal(change)) failures.set(change, failure);
  journalOutcome(failures);
  // Several sweeps may reverse the same removal, so a reversal is journalled only by the one that changed something.
  env.store.journal(
    results.flatMap(({ change, status }) => (isReversal(change) && status === "done" ? journalEventOf(change) : [])),
  );
  // Flush after a failure too, because the write may have succeeded for one address family.
  await flushOldTargets();
  return results;
}

/**
 * Runs one kind of step for all changes in a single write. A change skips its remaining steps after an error, but a
 * reversal continues, to restore as much as it can.
 */
async function runStep<Kind extends StepKind>(
  write: StepWrites,
  kind: Kind,
  runs: ChangeRun[],
  { isolate = false }: ApplyOptions,
) {
  const itemsOf = ({ steps }: ChangeRun): StepItems[Kind][] => steps[kind] ?? [];
  const due = runs.filter((run) => itemsOf(run).length > 0 && (run.errors.length === 0 || isReversal(run.change)));
  if (due.length === 0) return;
  const written = await attemptAsync(() => write[kind](due.flatMap(itemsOf), isolate));
  const changed = new Set(okValue(written)?.changed);
  for (const run of due) {
    for (const item of itemsOf(run)) if (changed.has(item)) run.changed.add(item);
    const errors = itemsOf(run).map((item) => okValue(written)?.errors?.get(item));
    run.mayHaveWritten ||= !errors.every((error) => hasCode(error, "refused"));
    const error = errorOf(written) ?? errors.find(Boolean);
    if (error) run.errors.push(error.message);
  }
}

function resultOf({ change, changed, errors, mayHaveWritten }: ChangeRun): ChangeResult {
  const failure = errors.length > 0 ? new Failure("write-failed", errors.join("; ")) : undefined;
  if (isReversal(change) && changed.size > 0) return { change, failure, status: "done" };
  if (failure) return { change, failure, status: "failed", isRefused: !mayHaveWritten };
  if (isReversal(change)) return { change, status: "needless" };
  if (change.kind !== "remove") return { change, status: "done" };
  // A lease or a file that was rewritten after its verdict was not removed, so the result does not list it.
  const leases = change.leases.filter((lease) => changed.has(lease));
  const files = change.files?.filter((file) => changed.has(file));
  return { change: { ...change, leases, files }, status: "done" };
}

/** The forwards that a removal deletes or a reorder overtakes. */
const forwardsTakenBy = (change: Change): Forward[] => ("forwards" in change ? change.forwards : []);

function forwardsRestoredBy({ change, steps, changed }: ChangeRun): Forward[] {
  const rules = steps.putBackRules ?? steps.restoreOrder ?? [];
  return isReversal(change) && rules.some((table) => changed.has(table)) ? change.of.forwards : [];
}
