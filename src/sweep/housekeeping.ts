// Keeps the data directory true and bounded. Nothing here touches a rule.

import { statSync } from "node:fs";
import { join } from "node:path";
import { tolerate } from "../host/attempt.ts";
import { isFromElsewhere, secondsSince } from "../host/clock.ts";
import { ABSENT, filesIn, namesIn, removeIfPresent, TEMPORARY } from "../host/files.ts";
import type { AttachmentRecord } from "../store/formats.ts";
import type { Journal } from "../store/journal.ts";
import { holds, pendingRemovals } from "../store/notes.ts";
import { createRecord, removeUnchanged, setAside } from "../store/records.ts";
import { factsOf } from "../verdict/facts.ts";
import { endingOf } from "../verdict/witnesses/record.ts";
import { attachmentEvent } from "./events.ts";
import type { Survey } from "./survey.ts";
import type { Sweep } from "./sweep.ts";

/** Runtimes repeat a DEL, and while its record stays the repeat need not read the firewall. */
const DELETED_RECORD_SECONDS = 60;
/** Long enough for a child of a killed sweep to have finished its write. */
const PENDING_SECONDS = 120;
const TEMPORARY_SECONDS = 600;

export function storeAdoptions(dataDir: string, { adopted }: Survey, journal: Journal): AttachmentRecord[] {
  const stored = adopted.filter((record) => createRecord(dataDir, record));
  journal(stored.map((record) => attachmentEvent("adopt", record)));
  return stored;
}

/** Returns a warning for each. */
export function setAsideCorruptRecords(dataDir: string, { ledger }: Survey): string[] {
  return ledger.files.flatMap((file) => (file.state === "corrupt" ? setAside(dataDir, file) : []));
}

/** Only after a sweep that read every table and judged every owner. */
export function prune(dataDir: string, { survey, removed, putBack, failed }: Sweep): void {
  const facts = factsOf(survey.evidence);
  const { now, view } = facts;
  const cleared = new Set(removed.flatMap(({ id, cause }) => (cause === "replaced" ? [] : id)));
  for (const { id } of [...putBack, ...failed.map(({ removal }) => removal)]) cleared.delete(id);
  const owners = survey.judgements.map(({ owner }) => owner);
  const withRules = new Set(
    owners.flatMap(({ id, groups }) =>
      groups.some(({ purpose }) => purpose === "hostport") && !cleared.has(id) ? id : [],
    ),
  );

  const isOver = (record: AttachmentRecord) => {
    if (isFromElsewhere(record, now))
      return !view.partial && !view.namespaces.some(({ inode }) => inode === record.hostNamespace);
    if (withRules.has(record.id) || !endingOf(record, facts)) return false;
    return (
      !record.deleted || (secondsSince(record.deleted, now) > DELETED_RECORD_SECONDS && !facts.namespaceOf(record))
    );
  };
  for (const file of survey.ledger.files) if (file.state === "good" && isOver(file.record)) removeUnchanged(file);

  for (const key of holds.keys(dataDir)) {
    const hold = holds.read(dataDir, key);
    const holdsNothing = hold && !owners.some(({ id }) => id === hold.id) && facts.leasesOf(hold.id).length === 0;
    if (holdsNothing && hold.boot !== now.boot) holds.remove(dataDir, key);
  }
  for (const batch of pendingRemovals.keys(dataDir)) {
    const pending = pendingRemovals.read(dataDir, batch);
    if (!pending || secondsSince(pending, now) > PENDING_SECONDS) pendingRemovals.remove(dataDir, batch);
  }
  removeAbandonedTemporaries(dataDir);
}

/** By the wall clock. If that jumps, the worst is one write that fails and says so. */
function removeAbandonedTemporaries(dataDir: string): void {
  const paths = namesIn(dataDir).flatMap((dir) => filesIn(join(dataDir, dir)).map((name) => join(dataDir, dir, name)));
  for (const path of paths.filter((candidate) => candidate.endsWith(TEMPORARY))) {
    const changed = tolerate(ABSENT, () => statSync(path).ctimeMs) ?? Date.now();
    if (Date.now() - changed > TEMPORARY_SECONDS * 1000) removeIfPresent(path);
  }
}
