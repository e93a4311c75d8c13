// After a sweep, updates the data directory and removes what has expired from it. Nothing here changes a rule.

import { secondsSince } from "../host/boot-stamp.ts";
import type { AttachmentRecord } from "../store/record.ts";
import type { Store } from "../store/store.ts";
import { adoptions, expiredRecords, isOverrideExpired, newListings } from "../verdict/records.ts";
import { readFailures, type Survey, type SurveyOptions } from "../verdict/survey.ts";
import type { ListScope } from "../writers/driver.ts";
import type { Env } from "./env.ts";
import { journalWithheld } from "./journalling.ts";
import { type ChangeResult, changesIn, failuresIn, putBackIn } from "./results.ts";
import { attachmentEvent } from "./stored.ts";

/**
 * A note in `pending/` is dropped at this age. By then the sweep that wrote it has ended, and a later sweep has done
 * the recheck or tried the flush. A failed put-back renews its note.
 */
const PENDING_SECONDS = 120;

interface SweepRun extends Pick<SurveyOptions, "only"> {
  scope: ListScope;
  /** How long the sweep took. */
  seconds: number;
}

export function pruneStore(env: Env, found: Survey, results: ChangeResult[], run: SweepRun): void {
  const { store, failures } = env;
  const isComplete = !run.only && readFailures(found).length === 0;
  journalWithheld(env, results, isComplete);
  for (const file of found.facts.files) {
    if (file.state === "corrupt") failures.warn("corrupt-record", store.setAside(file));
  }
  const adopted = storeAdoptions(store, found);
  const sightings = newListings(found.facts, [...found.facts.records, ...adopted], env.dataplane.now().uptime);
  if (sightings) store.listed.write("current", { ...found.facts.now, sightings });
  // Only a sweep that read every source and judged every owner can tell what has expired.
  if (!isComplete) return;

  dropExpired(store, found, results);
  if (failures.problems.length + failuresIn(results).length === 0) noteGoodSweep(env, run);
}

/** Notes the time of a complete sweep without problems. store/notes.ts explains the three kinds. */
export function noteGoodSweep({ store, caller, dataplane }: Env, { scope, seconds }: SweepRun): void {
  const kinds = ["any", ...(caller === "command" ? ["node"] : []), ...(scope.depth === "table" ? ["whole"] : [])];
  for (const kind of kinds) store.last.write(kind, { ...dataplane.now(), seconds });
}

/** Writes records for the live pods that have none, and returns the new records. */
export function storeAdoptions(store: Store, found: Survey): AttachmentRecord[] {
  const stored = adoptions(found).filter(store.createRecord);
  store.journal(stored.map((record) => attachmentEvent("adopt", record)));
  return stored;
}

function dropExpired(store: Store, found: Survey, results: ChangeResult[]): void {
  // The IDs whose rules are gone for good. A `replaced` removal took only the rules for an earlier address.
  const cleared = new Set(
    changesIn(results, "remove", "done").flatMap(({ id, cause }) => (cause === "replaced" ? [] : id)),
  );
  for (const { id } of [...putBackIn(results), ...changesIn(results, "remove", "failed")]) cleared.delete(id);
  const expired = new Set(expiredRecords(found, cleared));
  for (const file of found.facts.files) if (file.state === "good" && expired.has(file.record)) store.dropRecord(file);

  for (const key of store.overrides.keys()) {
    const override = store.overrides.read(key);
    if (override && isOverrideExpired(override, found)) store.overrides.remove(key);
  }
  for (const batch of store.pending.keys()) {
    const pending = store.pending.read(batch);
    if (!pending || secondsSince(pending, found.facts.now) > PENDING_SECONDS) store.pending.remove(batch);
  }
  store.removeAbandonedFiles();
}
