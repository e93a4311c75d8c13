// What every sweep would say again is journalled once, or it would push the real removals out of the journal.

import { attempt } from "../host/attempt.ts";
import { secondsSince } from "../host/boot-stamp.ts";
import { distinct } from "../host/collections.ts";
import { shortHash } from "../host/hash.ts";
import type { JournalEvent } from "../store/formats.ts";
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

/** `marksOf` gives what tells one change from another. */
export function openRetries<Change>(env: Env, marksOf: (change: Change) => unknown) {
  const { known, remember } = openRepeats(env, "current");
  const hashOf = (change: Change) => shortHash(JSON.stringify(marksOf(change)), 16);
  return {
    /** Whether this very change is in the journal already, as one that failed. */
    isRetry: (change: Change) => known.size > 0 && known.has(hashOf(change)),
    remember(made: Change[], failed: Change[]): void {
      const ended = new Set(known.size > 0 ? made.map(hashOf) : []);
      remember(failed.map(hashOf), (mark) => ended.has(mark));
    },
  };
}
