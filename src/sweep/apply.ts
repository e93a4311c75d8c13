// Carries out changes: journal them, run their steps, and move their flows.

import type { Forward } from "../cni/ports.ts";
import { attemptAsync, Failure, okValue } from "../host/failure.ts";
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
import { type Env, leaving, type StepWrites } from "./env.ts";
import { prepareFlush } from "./flush.ts";
import { journalBefore } from "./journalling.ts";
import { type ChangeResult, withStatus } from "./results.ts";

const LOCK_PATIENCE_MS = { plugin: 1000, command: 5000 };

/** Only `underLock` makes one, and only with one can anything be changed. */
export interface LockedEnv extends Env {
  lock: Lock;
}

/** Runs `action` with the ledger's lock, or with a warning if that cannot be had in time. */
export function underLock<Value>(env: Env, action: (locked: LockedEnv) => Promise<Value>): Promise<Value> {
  const { store, programs, budget, failures } = env;
  const patienceMs = Math.min(LOCK_PATIENCE_MS[env.caller], leaving(2 * budget.removalMs, programs.deadline)());
  return store.withLock(patienceMs, (lock) => {
    if (lock.whyNotHeld) failures.warn("lock-not-held", lock.whyNotHeld);
    return action({ ...env, lock });
  });
}

/** Why no further removal or reorder may begin. Rules may always be put back. */
export function whyStop({ lock, programs, budget }: LockedEnv): Failure | undefined {
  if (lock.lost()) return new Failure("lock-lost", "another process took over the lock");
  return programs.deadline() < budget.recheckMs ? new Failure("out-of-time", "time ran out") : undefined;
}

interface ApplyOptions {
  batch?: string;
  /** If a transaction fails, split it until the changes at fault stand alone, so that the others are still made. */
  isolate?: boolean;
}

/** Returns one result for each change, in their order. A failed write is a result, and is not thrown. */
export async function apply(env: LockedEnv, changes: Change[], options: ApplyOptions = {}): Promise<ChangeResult[]> {
  if (env.isDryRun) return withStatus("withheld", changes);
  const planned = changes.filter((change) => !isReversal(change));
  const flushOldTargets = prepareFlush(env, "forwarded", planned.flatMap(forwardsTakenBy));
  const journalFailed = journalBefore(env, planned, options.batch);

  const runs = changes.map((change): Run => ({ change, steps: stepsOf(change), changed: new Set(), errors: [] }));
  for (const kind of STEP_ORDER) await runStep(env.dataplane.write, kind, runs, options);
  const results = runs.map(resultOf);

  journalFailed(
    new Map(results.flatMap(({ change, failure }) => (failure && !isReversal(change) ? [[change, failure]] : []))),
  );
  // Several sweeps may reverse the same removal, so a reversal is journalled only by the one that changed something.
  env.store.journal(
    results.flatMap(({ change, status }) => (isReversal(change) && status === "done" ? journalEventOf(change) : [])),
  );
  // Also after a failure, because one address family may have gone through.
  await flushOldTargets();
  await prepareFlush(env, "all", runs.flatMap(forwardsRestoredBy))();
  return results;
}

/** One change while its steps run. */
interface Run {
  change: Change;
  steps: Steps;
  /** The items of its steps that a write has really changed. */
  changed: Set<object>;
  errors: string[];
}

/** One write serves this step of all changes. A change stops at its first error, but a reversal restores all it can. */
async function runStep<Kind extends StepKind>(
  write: StepWrites,
  kind: Kind,
  runs: Run[],
  { isolate = false }: ApplyOptions,
) {
  const itemsOf = ({ steps }: Run): StepItems[Kind][] => steps[kind] ?? [];
  const due = runs.filter((run) => itemsOf(run).length > 0 && (run.errors.length === 0 || isReversal(run.change)));
  if (due.length === 0) return;
  const written = await attemptAsync(() => write[kind](due.flatMap(itemsOf), isolate));
  const changed = new Set(okValue(written)?.changed);
  for (const run of due) {
    for (const item of itemsOf(run)) if (changed.has(item)) run.changed.add(item);
    const error = written.ok ? itemsOf(run).flatMap((item) => written.value.errors?.get(item) ?? [])[0] : written.error;
    if (error) run.errors.push(error.message);
  }
}

function resultOf({ change, changed, errors }: Run): ChangeResult {
  const failure = errors.length > 0 ? new Failure("write-failed", errors.join("; ")) : undefined;
  if (isReversal(change))
    return { change, failure, status: changed.size > 0 ? "done" : failure ? "failed" : "needless" };
  if (failure) return { change, failure, status: "failed" };
  if (change.kind !== "remove") return { change, status: "done" };
  // A lease or a file that was written again after it was judged has stayed.
  const leases = change.leases.filter((lease) => changed.has(lease));
  const files = change.files?.filter((file) => changed.has(file));
  return { change: { ...change, leases, files }, status: "done" };
}

const forwardsTakenBy = (change: Change): Forward[] => ("forwards" in change ? change.forwards : []);

function forwardsRestoredBy({ change, steps, changed }: Run): Forward[] {
  const rules = steps.putBackRules ?? steps.restoreOrder ?? [];
  return isReversal(change) && rules.some((each) => changed.has(each)) ? change.of.forwards : [];
}
