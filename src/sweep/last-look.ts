// portmap takes no lock of ours, and fails its pod if a rule goes between two of its steps. A verdict can be a second
// old, so just before a removal we look for portmap once more.
//
// A DEL marks its record and then reads `pending/`. A sweep writes there and then reads the records. So one of the two
// sees the other, also before portmap has started.

import { attempt, attemptAsync } from "../host/attempt.ts";
import { deadlineIn, sleep } from "../host/clock.ts";
import { goodRecords } from "../store/record.ts";
import { awaitsPlugin } from "../verdict/calls/del.ts";
import type { Inquiry } from "../verdict/inquiry.ts";
import type { Removal } from "../verdict/removal.ts";
import type { Env } from "./env.ts";

/** A removal that takes longer has been killed, or is stuck. */
const LONGEST_REMOVAL_MS = 1000;
const POLL_MS = 10;

/** Those of the removals that must wait for another plugin. It can only spare a call, so what cannot be read spares none. */
export async function lastLook(
  { store, dataplane }: Env,
  removals: Removal[],
  calls: Inquiry["calls"],
): Promise<Removal[]> {
  if (!removals.some(({ id, tables }) => id && tables.length > 0)) return [];
  // Only in nftables does portmap's DEL mind a rule that has gone.
  const isByHandle = ({ tables }: Removal) => tables.some(({ backend }) => backend === "nftables");
  const records = attempt(() => (removals.some(isByHandle) ? goodRecords(store.readRecords()) : []));
  const running = await attemptAsync(dataplane.readRunningCalls);

  const now = dataplane.now();
  const idsIn = (wanted: string) =>
    (running.ok ? running.value : []).flatMap(({ id, verb }) => (verb === wanted ? id : []));
  const awaited = (records.ok ? records.value : []).filter((record) => awaitsPlugin(record, now)).map(({ id }) => id);
  const adding = new Set(idsIn("ADD"));
  const deleting = new Set([...idsIn("DEL"), ...awaited]);
  // A call that we serve goes on to portmap only after our write.
  const served = new Set(calls?.().map(({ id }) => id));
  return removals.filter((removal) => {
    const { id = "" } = removal;
    return !served.has(id) && (adding.has(id) || (deleting.has(id) && isByHandle(removal)));
  });
}

/** For a DEL that has marked its record: lets a sweep end that had its last look before that. */
export async function outlastRemovals({ store: { pending } }: Env, id: string): Promise<void> {
  const isUnderWay = (key: string) => pending.read(key)?.ids?.includes(id);
  for (const patience = deadlineIn(LONGEST_REMOVAL_MS); patience() > 0 && pending.keys().some(isUnderWay); )
    await sleep(POLL_MS);
}
