// Whether a DEL or a CHECK should sweep the whole node. It looks at the records and the links, which is much cheaper.

import { secondsSince } from "../host/boot-stamp.ts";
import { attempt, attemptAsync, okValue } from "../host/failure.ts";
import { secondsSinceSweep } from "../store/store.ts";
import { lookingDead } from "../verdict/calls.ts";
import { tryTo } from "./env.ts";
import type { Session } from "./session.ts";

const FRESH_SWEEP_SECONDS = 60;

/** /proc/uptime counts in these. */
const TICK_SECONDS = 0.01;

/** Stands for the suspects if they cannot be read, so that a run of such CHECKs still sweeps only once. */
const UNKNOWN = ["unknown"];

/** A sweep is due if the last good one is old, or if anything looks dead. */
export async function isSweepDueAtDel(session: Session): Promise<boolean> {
  return beginLookUnlessCovered(session) && (!isFresh(session, "any") || (await findSuspects(session)).length > 0);
}

/** CRI-O sends a CHECK for each sandbox in turn, so a suspect that an earlier CHECK has swept for does not count again. */
export async function isSweepDueAtCheck(session: Session): Promise<boolean> {
  if (!beginLookUnlessCovered(session)) return false;
  const { store, dataplane } = session;
  const suspects = await findSuspects(session);
  const known = isFresh(session, "check") ? store.last.read("check")?.suspects : undefined;
  if ((known || isFresh(session, "any")) && suspects.every((suspect) => known?.includes(suspect))) return false;
  // Noted before the sweep, because the follow-up finishes a late one. Without the note, the next CHECK only sweeps again.
  attempt(() => store.last.write("check", { ...dataplane.now(), suspects }));
  return true;
}

/** A look that began after this call started covers this call. So in a drain, one DEL looks for many. */
function beginLookUnlessCovered({ store, dataplane, spoolKey, secondsSinceStart }: Session): boolean {
  const now = { ...dataplane.now(), spoolKey: spoolKey() };
  const last = store.last.read("look");
  if (last?.spoolKey === now.spoolKey && secondsSince(last, now) + TICK_SECONDS < secondsSinceStart()) return false;
  // Without the stamp, the other calls only look for themselves.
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
  return links ? [...read.pending, ...lookingDead(read.files, links, dataplane.now())] : UNKNOWN;
}
