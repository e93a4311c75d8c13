import { statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import type { Attachment } from "../cni/attachment.ts";
import { type BootStamp, isFromElsewhere, secondsSince } from "../host/boot-stamp.ts";
import { tolerate } from "../host/failure.ts";
import { ABSENT, filesIn, namesIn, removeIfPresent, TEMPORARY } from "../host/files.ts";
import { type Journal, type JournalFilter, readJournal } from "./journal.ts";
import type { Lock } from "./lock.ts";
import { openNotes } from "./notes.ts";
import type { AttachmentRecord } from "./record.ts";
import {
  createRecord,
  readRecordFiles,
  readRecordOf,
  readRecordsWithPorts,
  removeUnchanged,
  setAside,
  writeRecord,
} from "./records.ts";
import { raiseTally, readTally, type Tally } from "./tally.ts";

const TEMPORARY_SECONDS = 600;
/** The data directory. The model-based test puts one in memory behind this interface. */
export type Store = ReturnType<typeof openStore>;

export function openStore(dataDir: string, journal: Journal) {
  return {
    ...openNotes(dataDir),
    journal,
    readJournal: (filter?: JournalFilter) => readJournal(dataDir, filter),

    readRecords: () => readRecordFiles(dataDir),
    readRecordsWithPorts: () => readRecordsWithPorts(dataDir),
    readRecord: (attachment: Attachment) => readRecordOf(dataDir, attachment),
    writeRecord: (record: AttachmentRecord) => writeRecord(dataDir, record),
    createRecord: (record: AttachmentRecord) => createRecord(dataDir, record),
    dropRecord: removeUnchanged,
    setAside: (file: Parameters<typeof setAside>[1]) => setAside(dataDir, file),
    removeLitter: () => removeAbandoned(dataDir),

    readTally: (tally: Tally) => readTally(dataDir, tally),
    raiseTally: (tally: Tally, amount: number) => raiseTally(dataDir, tally, amount),
    withLock: async <Value>(patienceMs: number, action: (lock: Lock) => Promise<Value>) =>
      (await import("./lock.ts")).withLock(dataDir, patienceMs, action),
    openSpool: async (key: string) => (await import("./spool.ts")).openSpool(dataDir, key),
  };
}

export function secondsSinceSweep({ last }: Store, kind: "any" | "whole" | "check", now: BootStamp): number {
  const stamp = last.read(kind);
  return stamp && !isFromElsewhere(stamp, now) ? secondsSince(stamp, now) : Number.POSITIVE_INFINITY;
}

/** What killed processes left. By the wall clock: if that jumps, the worst is one write that fails and says so. */
function removeAbandoned(dataDir: string): void {
  const paths = [".", ...namesIn(dataDir)].flatMap((dir) =>
    filesIn(join(dataDir, dir)).map((name) => join(dataDir, dir, name)),
  );
  const isTransient = (path: string) => path.endsWith(TEMPORARY) || basename(dirname(path)) === "queue";
  for (const path of paths.filter(isTransient)) {
    const changed = tolerate(ABSENT, () => statSync(path).ctimeMs) ?? Date.now();
    if (Math.abs(Date.now() - changed) > TEMPORARY_SECONDS * 1000) removeIfPresent(path);
  }
}

/** The store of a dry run, which reads the data directory and writes nothing. */
export function openReadOnlyStore(dataDir: string): Store {
  const ignore = () => undefined;
  return {
    ...openStore(dataDir, ignore),
    ...openNotes(dataDir, { isReadOnly: true }),
    writeRecord: ignore,
    createRecord: () => true,
    dropRecord: ignore,
    removeLitter: ignore,
    raiseTally: ignore,
    withLock: (_, action) => action({ lost: () => false }),
  };
}
