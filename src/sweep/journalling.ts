// Writes changes to the journal. A change that fails, or that report mode withholds, comes up again in every sweep. It
// is journalled only the first time, because its repeats would push the real removals out of the journal.

import { secondsSince } from "../host/boot-stamp.ts";
import { distinct } from "../host/collections.ts";
import { attempt, type Failure } from "../host/failure.ts";
import type { JournalEvent } from "../store/formats.ts";
import { subjectOf } from "../verdict/removal.ts";
import { type Change, changeKey, isReversal, journalEventOf } from "./change.ts";
import type { Env } from "./env.ts";
import { type ChangeResult, changesIn } from "./results.ts";
import { storedReorder, toStored } from "./stored.ts";

/** After this long a repeat is journalled again, because the journal may have lost the first entry. */
const REMEMBERED_SECONDS = 24 * 3600;

/**
 * Journals changes that are about to be made, and returns a function to call afterwards with their failures. A change
 * that failed last time is in the journal already, so it gets another entry only after it has succeeded.
 */
export function journalBefore(env: Env, changes: Change[], batch?: string): (failures: Map<Change, Failure>) => void {
  const { journal } = env.store;
  const { known, update } = openRepeats(env, "current");
  const isRetry = (change: Change) => known.size > 0 && known.has(changeKey(change));
  const retries = new Set(changes.filter(isRetry));
  journal(changes.flatMap((change) => (retries.has(change) ? [] : journalEventOf(change, batch))));

  return (failures) => {
    const succeededRetries = [...retries].filter((change) => !failures.has(change));
    journal([
      ...[...failures].flatMap(([change, { code, message }]): JournalEvent[] =>
        retries.has(change) || isReversal(change)
          ? []
          : [{ event: `${change.kind}-failed`, batch, ...subjectOf(change), code, reason: message }],
      ),
      ...succeededRetries.map((change) => journalEventOf(change, batch)),
    ]);
    const ended = new Set(succeededRetries.map(changeKey));
    update([...failures.keys()].map(changeKey), (key) => ended.has(key));
  };
}

/** The `would-remove` and `would-reorder` events of a sweep. */
export const withheldEventsIn = (results: ChangeResult[]) => [
  ...changesIn(results, "remove", "withheld").map((removal) => ({
    event: "would-remove" as const,
    ...toStored(removal),
  })),
  ...changesIn(results, "reorder", "withheld").map((reorder) => ({
    event: "would-reorder" as const,
    ...storedReorder(reorder),
  })),
];

/**
 * Journals what report mode withheld, except removals that portmap makes anyway. `isComplete` says that the sweep
 * judged every owner, so a known change that it did not withhold has ended.
 */
export function journalWithheld(env: Env, results: ChangeResult[], isComplete: boolean): void {
  const events = withheldEventsIn(results).filter((event) => !("routine" in event && event.routine));
  const keyOf = ({ event, network, id, addresses }: (typeof events)[number]) =>
    `${network} ${id} ${addresses.join()}${event === "would-reorder" ? " behind" : ""}`;
  const { known, update } = openRepeats(env, env.caller);
  env.store.journal(events.filter((event) => !known.has(keyOf(event))));
  update(events.map(keyOf), () => isComplete);
}

/**
 * Opens a note with the keys of repeating changes that are in the journal already. `update` adds keys, and drops the
 * known keys for which `hasEnded` is true. The note's field is named `removals` for every kind of change.
 */
function openRepeats({ store: { journalled }, dataplane }: Env, name: string) {
  const now = dataplane.now();
  const stored = { ...now, removals: [], ...journalled.read(name) };
  const note = secondsSince(stored, now) < REMEMBERED_SECONDS ? stored : { ...now, removals: [] };
  const known = new Set<string>(note.removals);
  return {
    known,
    update(added: string[], hasEnded: (key: string) => boolean): void {
      const remaining = [...known].filter((key) => !hasEnded(key));
      const removals = distinct([...remaining, ...added]);
      if (removals.length === known.size && removals.every((key) => known.has(key))) return;
      // If the note cannot be written, the entry is only repeated.
      attempt(() => (removals.length > 0 ? journalled.write(name, { ...note, removals }) : journalled.remove(name)));
    },
  };
}
