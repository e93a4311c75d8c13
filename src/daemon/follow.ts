// Runtimes discard what a plugin prints, so `watch` reports the plugin's decisions from the journal.

import { isDeepStrictEqual } from "node:util";
import { attempt } from "../host/failure.ts";
import type { JournalEntry } from "../store/formats.ts";
import { type Cursor, journalEnd, readJournalBetween } from "../store/journal.ts";
import type { Env } from "../sweep/env.ts";

const LOCK_PATIENCE_MS = 1000;

const isDecision = ({ event }: { event: string }) => event !== "add" && event !== "del";

/**
 * The returned function gives the decisions since its last call. It continues from where the previous watch stopped,
 * because after a reboot the plugin runs before the watch starts.
 */
export function followJournal({ store, settings: { dataDir } }: Env): () => Promise<JournalEntry[]> {
  const stored = store.followed.read("current");
  let storedCursor: Cursor | undefined = stored && { inode: stored.inode, offset: stored.offset };
  let cursor = storedCursor ?? journalEnd(dataDir);
  return async () => {
    // A removal is journalled before it is made. Once its sweep has released the lock, any failure is journalled too.
    const end = await store.withLock(LOCK_PATIENCE_MS, async () => journalEnd(dataDir));
    const read = readJournalBetween(dataDir, cursor, end, { where: isDecision });
    cursor = read.cursor;
    // On a full disk, the worst is that the next watch reports these again.
    if (!isDeepStrictEqual(cursor, storedCursor) && attempt(() => store.followed.write("current", cursor)).ok)
      storedCursor = cursor;
    return read.entries;
  };
}
