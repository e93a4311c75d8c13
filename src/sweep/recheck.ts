// A container can restart between its verdict and the removal of its rules. So after a removal the owner is judged again,
// and what has lost its proof of death is put back. Until then the removal is noted in `pending/`, so that the next sweep
// does the recheck if this one is killed.

import type { Forward } from "../cni/ports.ts";
import { isFromHere } from "../host/boot-stamp.ts";
import { distinctBy } from "../host/collections.ts";
import { attempt, okValue } from "../host/failure.ts";
import { uniqueSuffix } from "../host/files.ts";
import type { Evidence } from "../verdict/evidence.ts";
import { because } from "../verdict/reason.ts";
import { mustPutBack, needsRecheck, removalThatRacedAdd } from "../verdict/recheck.ts";
import type { Removal } from "../verdict/removal.ts";
import type { Survey, SurveyOptions } from "../verdict/survey.ts";
import { apply, type LockedEnv, underLock } from "./apply.ts";
import { type Change, changeKey, invert, isReversal } from "./change.ts";
import { removalsToDefer } from "./defer.ts";
import type { Env } from "./env.ts";
import { type ChangeResult, changesIn, failuresIn, withStatus } from "./results.ts";
import { fromStored, removalsIn, toStored } from "./stored.ts";
import { gather } from "./survey.ts";

interface RemoveOptions extends Pick<SurveyOptions, "calls"> {
  isolate: boolean;
}

export async function removeAndRecheck(
  env: LockedEnv,
  planned: Removal[],
  { facts }: Survey,
  { calls, isolate }: RemoveOptions,
): Promise<ChangeResult[]> {
  const { pending } = env.store;
  const batch = uniqueSuffix();
  const risky = planned.filter(needsRecheck);
  const ids = risky.flatMap(({ id }) => id ?? []);
  // A full disk must not stop a rescue. The recheck still happens, unless this process is also killed.
  if (risky.length > 0)
    attempt(() => pending.write(batch, { ...env.dataplane.now(), ids, removals: risky.map(toStored) }));

  const deferred = new Set(await removalsToDefer(env, planned, calls));
  const removals = planned.filter((removal) => !deferred.has(removal));
  const results = await apply(env, removals, { batch, isolate });

  // The ID of a DEL that is still waiting for this sweep cannot have restarted.
  const waiting = new Set(calls?.().map(({ id }) => id));
  // Failed removals are rechecked too: one family may have gone through, and a program that timed out may have finished.
  const open = removals.filter(needsRecheck).filter(({ id = "", delegated }) => !(delegated && waiting.has(id)));
  const reversals = env.isDryRun ? [] : await recheckRemovals(env, open, calls, facts.evidence.runtimes);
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

/** Rechecks the removals that other sweeps have noted: they were killed, are still running, or could not put rules back. */
export async function recheckPending(env: LockedEnv, calls?: SurveyOptions["calls"]): Promise<ChangeResult[]> {
  const { pending } = env.store;
  const now = env.dataplane.now();
  const notes = attempt(() => pending.keys().flatMap((key) => pending.read(key) ?? []));
  if (!notes.ok) env.failures.problem("source-failed", `cannot read the pending removals: ${notes.error.message}`);
  const stored = (okValue(notes) ?? []).flatMap((note) => (isFromHere(note, now) && note.removals) || []);
  const reversals = await recheckRemovals(env, distinctBy(stored.map(fromStored), changeKey), calls);
  notePutBacksToRetry(env, reversals);
  return reversals;
}

/** `runtimes` is the first survey's answer, which is used again. */
async function recheckRemovals(
  env: LockedEnv,
  removals: Removal[],
  calls?: SurveyOptions["calls"],
  runtimes?: Evidence["runtimes"],
): Promise<ChangeResult[]> {
  if (removals.length === 0) return [];
  const options = { thorough: false, withLeases: false, calls, removals };
  const { judgements, facts } = await gather(env, options, { rules: { tables: [], failures: [] }, runtimes });
  const results = [];
  for (const [index, judgement] of judgements.entries()) {
    const removal = removals[index];
    if (!removal || !mustPutBack(removal, judgement, facts)) continue;
    const why = because(judgement.code, `on a second look it is ${judgement.verdict}: ${judgement.reason}`);
    results.push(...(await apply(env, [invert(removal, "put-back", why)])));
  }
  return results;
}

/** Each failed put-back renews a note of its own, so that sweeps go on trying. Returns whether all were written. */
function notePutBacksToRetry({ store, dataplane }: Env, results: ChangeResult[]): boolean {
  const removals = results.flatMap(({ change, failure }) =>
    failure && isReversal(change) && change.of.kind === "remove" ? change.of : [],
  );
  const write = (removal: Removal) =>
    store.pending.write(`put-back-${changeKey(removal)}`, { ...dataplane.now(), removals: [toStored(removal)] });
  return removals.map((removal) => attempt(() => write(removal))).every(({ ok }) => ok);
}

/** For a call that misses rules of its own: puts back those that a sweep has just removed. Returns whether it did. */
export async function restoreOwnRules(env: Env, id: string, expected: Forward[]): Promise<boolean> {
  const entries = [...env.store.readJournal({ where: (gist) => gist.id === id, segments: 2 })];
  const removal = removalThatRacedAdd(removalsIn(entries), expected);
  if (!removal) return false;
  const why = because("own-call", "its ADD found these rules among the removals");
  const failures = failuresIn(await underLock(env, (locked) => apply(locked, [invert(removal, "put-back", why)])));
  env.failures.problems.push(...failures);
  return failures.length === 0;
}
