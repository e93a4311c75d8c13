// The programs that write port rules do not take the ledger's lock, and they fail their container if a rule disappears
// between two of their steps. A verdict can be a second old, so just before a removal the sweep checks whether the
// rules' writer is at work, and defers the removal if it is.
//
// A DEL marks its record and then reads `pending/`. A sweep writes its note to `pending/` and then reads the records
// here. So at least one of them sees the other, even before portmap has started.

import { deadlineIn, sleep } from "../host/clock.ts";
import { attempt, attemptAsync, okValue } from "../host/failure.ts";
import { goodRecords } from "../store/record.ts";
import { awaitsPortmap } from "../verdict/calls.ts";
import type { Facts } from "../verdict/facts.ts";
import { needsRecheck } from "../verdict/recheck.ts";
import type { Removal } from "../verdict/removal.ts";
import type { SurveyOptions } from "../verdict/survey.ts";
import { writerOf } from "../writers/writers.ts";
import type { Env } from "./env.ts";
import { type ChangeResult, changesIn, isFinal } from "./results.ts";

/** How long a command waits for a writer to finish. */
const WRITER_PATIENCE_MS = 5000;
const POLL_MS = 100;

/** Addresses are checked last, because a writer that has just finished has given its pod an address. */
export async function removalsToDefer(
  env: Env,
  removals: Removal[],
  facts: Facts,
  calls?: SurveyOptions["calls"],
): Promise<Set<Removal>> {
  const busy = new Set(await removalsWithBusyWriter(env, removals, calls));
  const others = removals.filter((removal) => needsRecheck(removal) && !busy.has(removal));
  return new Set([...busy, ...(await removalsAtNewAddresses(env, others, facts))]);
}

/**
 * The removals that would make a writer's running operation fail. If the processes cannot be read, any removal of rules
 * might do that.
 */
export async function removalsWithBusyWriter(
  { store, dataplane, isDryRun }: Env,
  removals: Removal[],
  calls?: SurveyOptions["calls"],
): Promise<Removal[]> {
  // A call that this sweep serves is not at risk, because portmap runs for it only after the sweep's write.
  function candidates(): Removal[] {
    const served = new Set<string | undefined>(calls?.().map(({ id }) => id));
    return removals.filter(({ id, tables }) => tables.length > 0 && !served.has(id));
  }
  if (isDryRun || candidates().length === 0) return [];
  const records = attempt(() => goodRecords(store.readRecords()));
  const running = await attemptAsync(dataplane.readRunning);
  const now = dataplane.now();
  const awaiting = (okValue(records) ?? []).filter((record) => awaitsPortmap(record, now));
  const activity = running.ok && { ...running.value, awaitingPortmap: awaiting.map(({ id }) => id) };
  // The candidates are worked out again, because a call may have stopped waiting while the processes were read.
  return candidates().filter(
    ({ id, tables }) => !activity || tables.some((rules) => writerOf(rules).isAtWork(activity, rules, id)),
  );
}

/**
 * The removals whose address a pod has been given since the survey. The pod may rely on those rules, as after
 * `podman network reload`.
 */
async function removalsAtNewAddresses(
  { dataplane, isDryRun }: Env,
  removals: Removal[],
  { view }: Facts,
): Promise<Removal[]> {
  if (isDryRun || !view || removals.length === 0) return [];
  const addressed = view.namespaces.flatMap(({ addresses, hostLinks }) => (addresses.length > 0 ? hostLinks : []));
  const newPods = await attemptAsync(() => dataplane.followOtherVeths(new Set(addressed.map(({ index }) => index))));
  if (!newPods.ok) return removals;
  const assigned = new Set(newPods.value.flatMap(({ addresses }) => addresses.map(({ address }) => address)));
  return removals.filter(({ addresses }) => addresses.some((address) => assigned.has(address)));
}

/**
 * While removals are deferred, waits for their writers and runs `retry` whenever one has become idle. It returns the
 * merged results, and does not hold the lock while it waits.
 */
export async function retryDeferred(
  env: Env,
  first: ChangeResult[],
  retry: () => Promise<ChangeResult[]>,
): Promise<ChangeResult[]> {
  let results = first;
  for (const timeLeft = deadlineIn(WRITER_PATIENCE_MS); timeLeft() > 0; ) {
    const deferred = changesIn(results, "remove", "deferred");
    if (deferred.length === 0) break;
    await sleep(POLL_MS);
    if ((await removalsWithBusyWriter(env, deferred)).length < deferred.length)
      results = [...results.filter(isFinal), ...(await retry())];
  }
  return results;
}
