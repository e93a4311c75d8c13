// A removal that keeps failing is journalled once, or its retries would push the real removals out of the journal.

import { attempt } from "../host/attempt.ts";
import { secondsSince } from "../host/boot-stamp.ts";
import { distinct } from "../host/collections.ts";
import { shortHash } from "../host/hash.ts";
import type { Removal } from "../verdict/plan.ts";
import type { Env } from "./env.ts";

/** Then it is journalled anew, since the journal may have lost the first entry. */
const REMEMBERED_SECONDS = 24 * 3600;

const hashOf = ({ id, tables, leases, files = [] }: Removal) =>
  shortHash(
    JSON.stringify([
      id,
      tables.map(({ rules }) => rules.map(({ text }) => text)),
      leases,
      ...files.map(({ path }) => path),
    ]),
    16,
  );

export function openRetries({ store, dataplane }: Env) {
  const now = dataplane.now();
  const stored = store.failed.read("current");
  const note = stored && secondsSince(stored, now) < REMEMBERED_SECONDS ? stored : { ...now, removals: [] };
  const known = new Set(note.removals);
  return {
    /** Whether this very removal is in the journal already, as one that failed. */
    isRetry: (removal: Removal) => known.size > 0 && known.has(hashOf(removal)),
    remember(removed: Removal[], failed: Removal[]): void {
      if (known.size + failed.length === 0) return;
      const ended = new Set(removed.map(hashOf));
      const removals = distinct([...known, ...failed.map(hashOf)]).filter((hash) => !ended.has(hash));
      // Without the note, the next retry is journalled again.
      attempt(() =>
        removals.length > 0 ? store.failed.write("current", { ...note, removals }) : store.failed.remove("current"),
      );
    },
  };
}
