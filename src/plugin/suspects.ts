// What a DEL or a CHECK can tell without a sweep: whether one would find anything to do.

import type { Moment } from "../host/boot-stamp.ts";
import { attemptAsync } from "../host/failure.ts";
import { lookingDead } from "../verdict/calls/del.ts";
import { type Session, tryTo } from "./session.ts";

/** A key for each record that looks dead, and for each unfinished removal. Undefined if they cannot be read. */
export async function findSuspects(session: Session, now: Moment): Promise<string[] | undefined> {
  const { store, dataplane } = session;
  const linkExists = await dataplane.linkTest();
  const read = tryTo(session, "read the ledger", () => ({
    pending: store.pending.keys(),
    inDoubt: store.readRecordsInDoubt(linkExists, now),
  }));
  if (!read?.inDoubt.length) return read?.pending;
  // Only now: in a drain, a hundred DELs would each list a hundred links.
  const links = await attemptAsync(dataplane.readLinks);
  return links.ok ? [...read.pending, ...lookingDead(read.inDoubt, links.value, now)] : undefined;
}
