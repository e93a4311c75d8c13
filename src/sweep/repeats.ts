// What every sweep would say again is journalled once, or it would push the real removals out of the journal.

import { secondsSince } from "../host/boot-stamp.ts";
import { distinct } from "../host/collections.ts";
import { attempt, attemptAsync, failed, succeeded } from "../host/failure.ts";
import { shortHash } from "../host/hash.ts";
import type { JournalEvent } from "../store/formats.ts";
import { subjectOf } from "../verdict/removal.ts";
import type { Env } from "./env.ts";

/** Then it is journalled anew, since the journal may have lost the first entry. */
const REMEMBERED_SECONDS = 24 * 3600;

function openRepeats({ store: { journalled }, dataplane }: Env, key: string) {
  const now = dataplane.now();
  const stored = { ...now, removals: [], ...journalled.read(key) };
  const note = secondsSince(stored, now) < REMEMBERED_SECONDS ? stored : { ...now, removals: [] };
  const known = new Set<string>(note.removals);
  return {
    known,
    remember(marks: string[], hasEnded: (mark: string) => boolean): void {
      const removals = distinct([...[...known].filter((mark) => !hasEnded(mark)), ...marks]);
      if (removals.length === known.size && removals.every((mark) => known.has(mark))) return;
      // Without the note, the entry is only repeated.
      attempt(() => (removals.length > 0 ? journalled.write(key, { ...note, removals }) : journalled.remove(key)));
    },
  };
}

/** What report mode has held back. `isAll`: the sweep judged every owner, so what is not among these is over. */
export function journalWithheld(env: Env, events: WithheldEvent[], isAll: boolean): void {
  const markOf = ({ event, network, id, addresses }: WithheldEvent) =>
    `${network} ${id} ${addresses.join()}${event === "would-reorder" ? " behind" : ""}`;
  const { known, remember } = openRepeats(env, env.caller);
  env.store.journal(events.filter((event) => !known.has(markOf(event))));
  remember(events.map(markOf), () => isAll);
}

type WithheldEvent = JournalEvent & { addresses: string[] };

type ChangeEvent = JournalEvent & { event: "remove" | "reorder" | "repair" | "flush"; batch?: string };

interface Journalling<Change> {
  entryOf(change: Change): ChangeEvent;
  /** What tells this change from another. */
  identityOf(change: Change): unknown;
}

/**
 * Journals the changes, makes them, and journals those that failed. `write` returns why each did. A change that failed
 * last time is in the journal already, so it gets another entry only once it has succeeded.
 */
export async function journalAndWrite<Change>(
  env: Env,
  changes: Change[],
  { entryOf, identityOf }: Journalling<Change>,
  write: () => Promise<Map<Change, string>>,
): Promise<Map<Change, string>> {
  const { journal } = env.store;
  const { known, remember } = openRepeats(env, "current");
  const hashOf = (change: Change) => shortHash(JSON.stringify(identityOf(change)), 16);
  const { retried = [], fresh = [] } = Object.groupBy(changes, (change) =>
    known.size > 0 && known.has(hashOf(change)) ? "retried" : "fresh",
  );
  journal(fresh.map(entryOf));

  const written = await attemptAsync(write);
  const failures = written.ok ? written.value : new Map(changes.map((change) => [change, written.error.message]));

  const failureEntries = fresh.flatMap((change): JournalEvent[] => {
    const reason = failures.get(change);
    if (reason === undefined) return [];
    const entry = entryOf(change);
    return [{ event: `${entry.event}-failed`, batch: entry.batch, ...subjectOf(entry), code: "write-failed", reason }];
  });
  const mended = retried.filter((change) => !failures.has(change));
  journal([...failureEntries, ...mended.map(entryOf)]);
  const ended = new Set(mended.map(hashOf));
  remember([...failures.keys()].map(hashOf), (mark) => ended.has(mark));
  return failures;
}

/** For changes that are made all at once or not at all, and whose entries say all that there is to them. */
export async function journalAndAttempt(env: Env, entries: ChangeEvent[], write: () => Promise<unknown>) {
  const journalling = { entryOf: (entry: ChangeEvent) => entry, identityOf: identityOfEntry };
  const failures = await journalAndWrite(env, entries, journalling, () => write().then(() => new Map()));
  const [why] = failures.values();
  return why === undefined ? succeeded(undefined) : failed(why);
}

/** A reorder's reason quotes evidence, which can change while the reorder stays the same. */
const identityOfEntry = (entry: ChangeEvent) =>
  "ahead" in entry
    ? [entry.id, entry.forwards, entry.ahead]
    : [entry.event, entry.id, "reason" in entry && entry.reason];
