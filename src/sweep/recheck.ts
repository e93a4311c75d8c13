// A container can restart between its verdict and the removal of its rules. So after a removal the owner is judged
// again, and the rules are put back if it is no longer proven dead. Until this recheck is done the removal is noted in
// `pending/`, so that the next sweep can do it if this one is killed.

import type { Forward } from "../cni/ports.ts";
import { isFromHere } from "../host/boot-stamp.ts";
import { deadlineIn, sleep } from "../host/clock.ts";
import { distinctBy } from "../host/collections.ts";
import { attempt, okValue } from "../host/failure.ts";
import { uniqueSuffix } from "../host/files.ts";
import type { Evidence } from "../verdict/evidence.ts";
import { because } from "../verdict/reason.ts";
import { mayBeRewritten, needsRecheck, removalThatRacedAdd, whyPutBack } from "../verdict/recheck.ts";
import type { Removal } from "../verdict/removal.ts";
import type { Survey, SurveyOptions } from "../verdict/survey.ts";
import { apply, type LockedEnv, underLock } from "./apply.ts";
import { type Change, changeKey, invert, isReversal } from "./change.ts";
import { removalsToDefer } from "./defer.ts";
import type { Env } from "./env.ts";
import { type ChangeResult, changesIn, failuresIn, withStatus } from "./results.ts";
import { fromStored, removalsIn, toStored } from "./stored.ts";
import { gather } from "./survey.ts";

/** How long a recheck waits for a container to start. A plugin call would delay its own pod. */
const START_PATIENCE_MS = { plugin: 0, command: 10_000 };
const POLL_MS = 200;

interface RemoveOptions extends Pick<SurveyOptions, "calls"> {
  isolate: boolean;
}

/** Returns a result for each planned removal, followed by the results of any put-backs. */
export async function removeAndRecheck(
  env: LockedEnv,
  planned: Removal[],
  { facts }: Survey,
  { calls, isolate }: RemoveOptions,
): Promise<ChangeResult[]> {
  const { pending } = env.store;
  const batch = uniqueSuffix();
  const toNote = planned.filter(needsRecheck);
  const ids = toNote.flatMap(({ id }) => id ?? []);
  // A full disk must not stop a removal. Without the note the recheck still happens, unless this process is killed.
  if (toNote.length > 0)
    attempt(() => pending.write(batch, { ...env.dataplane.now(), ids, removals: toNote.map(toStored) }));

  // This must come after the note is written. defer.ts explains why.
  const deferred = await removalsToDefer(env, planned, facts, calls);
  const removals = planned.filter((removal) => !deferred.has(removal));
  const results = await apply(env, removals, { batch, isolate });

  // A removal for another process's DEL needs no recheck if that DEL still waits, because its ID cannot have restarted.
  const waiting = new Set(calls?.().map(({ id }) => id));
  const isForWaitingDel = ({ id = "", delegated }: Removal) => delegated && waiting.has(id);
  // A failed removal may have succeeded for one address family, or after its time-out. But after a refusal, a missing
  // rule was deleted by somebody else, and must not be put back.
  const toRecheck = removals.filter(
    (removal, index) => needsRecheck(removal) && !isForWaitingDel(removal) && !results[index]?.isRefused,
  );
  const reversals = env.isDryRun ? [] : await recheckRemovals(env, toRecheck, calls, facts.evidence.runtimes);
  // Keep the batch's note if a failed put-back could not get a note of its own.
  if (notePutBacksToRetry(env, reversals)) attempt(() => pending.remove(batch));

  const reverted = new Set<Change | undefined>(changesIn(reversals, "put-back", "done").map(({ of }) => of));
  return [
    ...withStatus("deferred", [...deferred]),
    ...results.map(
      (result, index): ChangeResult =>
        reverted.has(removals[index]) ? { change: result.change, status: "reverted" } : result,
    ),
    ...reversals,
  ];
}

/** Rechecks the removals noted by other sweeps, which were killed, are still running, or failed to put rules back. */
export async function recheckPending(env: LockedEnv, calls?: SurveyOptions["calls"]): Promise<ChangeResult[]> {
  const { pending } = env.store;
  const now = env.dataplane.now();
  const notes = attempt(() => pending.keys().flatMap((key) => pending.read(key) ?? []));
  if (!notes.ok) env.failures.problem("source-failed", `cannot read the pending removals: ${notes.error.message}`);
  const stored = (okValue(notes) ?? []).filter((note) => isFromHere(note, now)).flatMap((note) => note.removals ?? []);
  const reversals = await recheckRemovals(env, distinctBy(stored.map(fromStored), changeKey), calls);
  notePutBacksToRetry(env, reversals);
  return reversals;
}

/**
 * For an ADD or a CHECK whose pod lacks rules: looks in the recent journal for a removal that took them, and reverses
 * it. Returns whether there was such a removal and its rules are back.
 */
export async function restoreOwnRules(env: Env, id: string, expected: Forward[]): Promise<boolean> {
  const entries = [...env.store.readJournal({ id, segments: 2 })];
  const removal = removalThatRacedAdd(removalsIn(entries), expected);
  if (!removal) return false;
  const why = because("own-call", "its ADD found these rules among the removals");
  const failures = failuresIn(await underLock(env, (locked) => apply(locked, [invert(removal, "put-back", why)])));
  env.failures.problems.push(...failures);
  return failures.length === 0;
}

/**
 * Judges the owners of the removals on new evidence, and puts back what is no longer proven dead. `runtimes` is the
 * answer from before the removal, which is reused.
 */
async function recheckRemovals(
  env: LockedEnv,
  removals: Removal[],
  calls?: SurveyOptions["calls"],
  runtimes?: Evidence["runtimes"],
  timeLeft = deadlineIn(Math.min(START_PATIENCE_MS[env.caller], env.programs.deadline() - env.budget.totalMs)),
): Promise<ChangeResult[]> {
  if (removals.length === 0) return [];
  const options = { thorough: false, withLeases: false, calls, removals };
  const { judgements, facts } = await gather(env, options, { rules: { tables: [], failures: [] }, runtimes });
  const results = [];
  const postponed = [];
  for (const [index, judgement] of judgements.entries()) {
    const removal = removals[index];
    const found = removal && whyPutBack(removal, judgement, facts);
    if (!found) continue;
    const why = because(found.code, `on the recheck ${found.reason}`);
    if (timeLeft() > 0 && mayBeRewritten(removal, found)) postponed.push(removal);
    else results.push(...(await apply(env, [invert(removal, "put-back", why)])));
  }
  if (postponed.length > 0) await sleep(POLL_MS);
  return [...results, ...(await recheckRemovals(env, postponed, calls, runtimes, timeLeft))];
}

/** Writes a note for each failed put-back, so that later sweeps try it again. Returns whether all were written. */
function notePutBacksToRetry({ store, dataplane }: Env, results: ChangeResult[]): boolean {
  const removals = results.flatMap(({ change, failure }) =>
    failure && isReversal(change) && change.of.kind === "remove" ? change.of : [],
  );
  const write = (removal: Removal) =>
    store.pending.write(`put-back-${changeKey(removal)}`, { ...dataplane.now(), removals: [toStored(removal)] });
  return removals.map((removal) => attempt(() => write(removal))).every(({ ok }) => ok);
}
