// Writers take no lock of ours, and fail their container if a rule goes between two of their steps. A verdict can be a
// second old, so just before a removal each writer is asked whether it is at work.
//
// A DEL marks its record and then reads `pending/`. A sweep writes there and then reads the records. So one of the two
// sees the other, also before portmap has started.

import { deadlineIn, sleep } from "../host/clock.ts";
import { attempt, attemptAsync } from "../host/failure.ts";
import { goodRecords } from "../store/record.ts";
import { awaitsPlugin } from "../verdict/calls.ts";
import type { Removal } from "../verdict/removal.ts";
import type { SurveyOptions } from "../verdict/survey.ts";
import { writerOf } from "../writers/writers.ts";
import type { Env } from "./env.ts";
import { type ChangeResult, changesIn, isFinal } from "./results.ts";

/** How long a command waits for a writer to end its work. */
const WRITER_PATIENCE_MS = 5000;
const POLL_MS = 100;

/** Those of the removals that would fail a writer's present operation. If the processes cannot be read, any might. */
export async function removalsToDefer(
  { store, dataplane, isDryRun }: Env,
  removals: Removal[],
  calls?: SurveyOptions["calls"],
): Promise<Removal[]> {
  // A call that we serve goes on to portmap only after our write.
  function unserved(): Removal[] {
    const served = new Set<string | undefined>(calls?.().map(({ id }) => id));
    return removals.filter(({ id, tables }) => tables.length > 0 && !served.has(id));
  }
  if (isDryRun || unserved().length === 0) return [];
  const records = attempt(() => goodRecords(store.readRecords()));
  const running = await attemptAsync(dataplane.readRunning);
  const now = dataplane.now();
  const awaiting = (records.ok ? records.value : []).filter((record) => awaitsPlugin(record, now));
  const activity = running.ok && { ...running.value, awaitingPortmap: awaiting.map(({ id }) => id) };
  return unserved().filter(
    ({ id, tables }) => !activity || tables.some((rules) => writerOf(rules).isAtWork(activity, rules, id)),
  );
}

/** Runs `retry` whenever a writer for which a removal was deferred has become idle. It waits without the lock. */
export async function retryDeferred(
  env: Env,
  first: ChangeResult[],
  retry: () => Promise<ChangeResult[]>,
): Promise<ChangeResult[]> {
  let results = first;
  for (const patience = deadlineIn(WRITER_PATIENCE_MS); patience() > 0; ) {
    const deferred = changesIn(results, "remove", "deferred");
    if (deferred.length === 0) break;
    await sleep(POLL_MS);
    if ((await removalsToDefer(env, deferred)).length < deferred.length)
      results = [...results.filter(isFinal), ...(await retry())];
  }
  return results;
}
