// Removals are noted in `pending/` until they have had their second look, so that the next sweep can take it if we are killed.

import type { Forward } from "../cni/ports.ts";
import { isFromElsewhere } from "../host/boot-stamp.ts";
import { distinctBy } from "../host/collections.ts";
import { attempt } from "../host/failure.ts";
import { uniqueSuffix } from "../host/files.ts";
import { shortHash } from "../host/hash.ts";
import type { Evidence } from "../verdict/evidence.ts";
import type { Inquiry, Survey } from "../verdict/inquiry.ts";
import { because } from "../verdict/reason.ts";
import { identityOfRemoval, type Removal } from "../verdict/removal.ts";
import { mustGoBack, needsSecondLook, removalThatRacedAdd } from "../verdict/second-look.ts";
import { removalsToDefer } from "./defer.ts";
import type { Env } from "./env.ts";
import { gather } from "./gather.ts";
import { noted, type Outcome, settle } from "./outcome.ts";
import { fromStored, removalsIn, toStored } from "./stored.ts";
import { type Writer, withWriter } from "./writer.ts";

/** What fails or has to wait is added to `outcome`. */
export async function removeAndLookAgain(
  writer: Writer,
  env: Env,
  planned: Removal[],
  { facts }: Survey,
  { calls, isolate }: Pick<Inquiry, "calls"> & { isolate: boolean },
  outcome: Outcome,
): Promise<void> {
  const { pending } = env.store;
  const batch = uniqueSuffix();
  const risky = planned.filter(needsSecondLook);
  const ids = risky.flatMap(({ id }) => id ?? []);
  // A full disk must not stop a rescue. The second look still happens, unless we are also killed.
  if (risky.length > 0)
    attempt(() => pending.write(batch, { ...env.dataplane.now(), ids, removals: risky.map(toStored) }));

  const deferred = new Set(await removalsToDefer(env, planned, calls));
  const removals = planned.filter((removal) => !deferred.has(removal));
  settle(outcome, "deferred", deferred);
  if (removals.length > 0) await writer.remove(removals, batch, isolate);

  // A DEL that still waits has outlasted its removal, so no new life of its ID can have begun.
  const waiting = new Set(calls?.().map(({ id }) => id));
  // Failed ones too: one family may have gone through, and a program that timed out may have finished.
  const open = removals.filter(needsSecondLook).filter(({ id = "", delegated }) => !(delegated && waiting.has(id)));
  if (await lookAgain(writer, env, outcome, open, calls, facts.evidence.runtimes)) attempt(() => pending.remove(batch));
}

const keyOfRemoval = (removal: Removal) => shortHash(JSON.stringify(identityOfRemoval(removal)), 16);

/** What other sweeps have begun and not ended: they were killed, are still at it, or could not put it back. */
export function unendedRemovals({ store: { pending }, dataplane }: Env): Removal[] {
  const now = dataplane.now();
  const removals = pending
    .keys()
    .flatMap((batch) => pending.read(batch) ?? [])
    .filter((note) => note.boot === now.boot && !isFromElsewhere(note, now))
    .flatMap(({ removals = [] }) => removals.map(fromStored));
  return distinctBy(removals, keyOfRemoval);
}

/**
 * Judges afresh, and puts back what no longer has a proof of death. Each failure renews a note of its own, so that sweeps
 * go on trying. Returns false if such a note could not be written.
 */
export async function lookAgain(
  writer: Writer,
  env: Env,
  outcome: Outcome,
  removals: Removal[],
  calls?: Inquiry["calls"],
  runtimes?: Evidence["runtimes"],
): Promise<boolean> {
  if (removals.length === 0) return true;
  const inquiry = { thorough: false, withLeases: false, calls, removals };
  const { judgements, facts } = await gather(env, inquiry, { rules: { tables: [], failures: [] }, runtimes });
  let isNoted = true;
  for (const [index, judgement] of judgements.entries()) {
    const removal = removals[index];
    if (!removal || !mustGoBack(removal, judgement, facts)) continue;
    const why = because(judgement.code, `on a second look it is ${judgement.verdict}: ${judgement.reason}`);
    if (noted(outcome, await writer.putBack(removal, "put-back", why))) continue;
    const note = { ...env.dataplane.now(), removals: [toStored(removal)] };
    isNoted = attempt(() => env.store.pending.write(`put-back-${keyOfRemoval(removal)}`, note)).ok && isNoted;
  }
  return isNoted;
}

/** For an ADD that misses rules of its own: puts back what a sweep took from under portmap. Returns whether there was any. */
export async function restoreOwnRules(env: Env, id: string, expected: Forward[], outcome: Outcome): Promise<boolean> {
  const entries = [...env.store.readJournal({ mentioning: id, segments: 2 })];
  const removal = removalThatRacedAdd(removalsIn(entries.filter((entry) => entry.id === id)), expected);
  const why = because("own-call", "its ADD found these rules among the removals");
  if (!removal) return false;
  return noted(outcome, await withWriter(env, outcome, (writer) => writer.putBack(removal, "put-back", why)));
}
