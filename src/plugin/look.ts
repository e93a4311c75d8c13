// Decides whether a DEL or a CHECK should sweep the whole node. It does so by a "look": a reading of only the records
// and the links, which is much cheaper than a sweep.

import { secondsSince } from "../host/boot-stamp.ts";
import { attempt, attemptAsync, okValue } from "../host/failure.ts";
import { secondsSinceSweep } from "../store/store.ts";
import { suspectRecordKeys } from "../verdict/calls.ts";
import { tryTo } from "./env.ts";
import type { Session } from "./session.ts";

const FRESH_SWEEP_SECONDS = 60;

/** The resolution of /proc/uptime. */
const TICK_SECONDS = 0.01;

/** Used as the suspects if they cannot be read, so that a series of such CHECKs still sweeps only once. */
const UNKNOWN = ["unknown"];

/** A sweep is due if the last successful one is old, or if anything looks dead. */
export async function isSweepDueAtDel(session: Session): Promise<boolean> {
  return beginLookUnlessCovered(session) && (!isFresh(session, "any") || (await findSuspects(session)).length > 0);
}

/** CRI-O sends a CHECK for each sandbox in turn, so a suspect is ignored if a recent CHECK has already swept for it. */
export async function isSweepDueAtCheck(session: Session): Promise<boolean> {
  if (!beginLookUnlessCovered(session)) return false;
  const { store, dataplane } = session;
  const suspects = await findSuspects(session);
  const sweptFor = isFresh(session, "check") ? store.last.read("check")?.suspects : undefined;
  const hasNewSuspect = suspects.some((suspect) => !sweptFor?.includes(suspect));
  if ((sweptFor || isFresh(session, "any")) && !hasNewSuspect) return false;
  // The note can be written before the sweep, because the follow-up finishes a sweep that runs late. If the write
  // fails, the next CHECK merely sweeps again.
  attempt(() => store.last.write("check", { ...dataplane.now(), suspects }));
  return true;
}

/**
 * Returns false if another call began a look after this call started, because that look covers this call. So in a drain
 * one DEL looks for many. Otherwise it notes the start of this call's look.
 */
function beginLookUnlessCovered({ call, store, dataplane, spoolKey, secondsSinceStart }: Session): boolean {
  // A CHECK ignores some suspects, so its look does not cover a DEL.
  const now = { ...dataplane.now(), lookedFor: `${call.verb} ${spoolKey()}` };
  const last = store.last.read("look");
  if (last?.lookedFor === now.lookedFor && secondsSince(last, now) + TICK_SECONDS < secondsSinceStart()) return false;
  // If the write fails, the other calls merely look for themselves.
  attempt(() => store.last.write("look", now));
  return true;
}

const isFresh = ({ store, dataplane }: Session, kind: "any" | "check") =>
  secondsSinceSweep(store, kind, dataplane.now()) <= FRESH_SWEEP_SECONDS;

/** A key for each unfinished removal, and for each record that looks dead. */
async function findSuspects(session: Session): Promise<string[]> {
  const { store, dataplane } = session;
  const read = tryTo(session, "read the ledger", () => ({
    pending: store.pending.keys(),
    files: store.readRecordsWithPorts(),
  }));
  if (!read) return UNKNOWN;
  const links = read.files.length > 0 ? okValue(await attemptAsync(dataplane.readLinks)) : [];
  return links ? [...read.pending, ...suspectRecordKeys(read.files, links, dataplane.now())] : UNKNOWN;
}
