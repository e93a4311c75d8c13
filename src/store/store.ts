import { existsSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import type { Attachment } from "../cni/attachment.ts";
import { type BootStamp, isFromElsewhere, secondsSince } from "../host/boot-stamp.ts";
import { attempt, okValue, tolerate } from "../host/failure.ts";
import { ABSENT, filesIn, namesIn, readDated, removeIfPresent, replaceFile, TEMPORARY } from "../host/files.ts";
import { type Journal, type JournalFilter, readJournal } from "./journal.ts";
import type { Lock } from "./lock.ts";
import { openNotes } from "./notes.ts";
import type { AttachmentRecord } from "./record.ts";
import {
  createRecord,
  type LinkTest,
  readRecordFiles,
  readRecordOf,
  readRecordsInDoubt,
  removeUnchanged,
  setAside,
  writeRecord,
} from "./records.ts";
import { raiseTally, readTally, type Tally } from "./tally.ts";

const TEMPORARY_SECONDS = 600;
const TURN_MS = 2000;

/** The data directory. The model-based test puts one in memory behind this interface. */
export type Store = ReturnType<typeof openStore>;

export function openStore(dataDir: string, journal: Journal) {
  return {
    ...openNotes(dataDir),
    journal,
    readJournal: (filter?: JournalFilter) => readJournal(dataDir, filter),

    readRecords: () => readRecordFiles(dataDir),
    readRecordsInDoubt: (stands: LinkTest, now: BootStamp) => readRecordsInDoubt(dataDir, stands, now),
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
    openQueue: async (view: string) => (await import("./queue.ts")).openQueue(dataDir, view),
    openBacklog: async (view: string) => (await import("./backlog.ts")).openBacklog(dataDir, view),
    takeTurn: (view: string, sign: string) => takeTurn(`${dataDir}/queue/${view}.turn`, sign),
  };
}

/**
 * For a job that one call can do for all that overlap with it. False if another has just taken the turn, and the path
 * that it gave as its `sign` still exists. Where two take it at once, or the disk fails, the job is only done twice.
 */
function takeTurn(path: string, sign: string): boolean {
  const read = attempt(() => readDated(path));
  const last = okValue(read);
  if (last && Math.abs(Date.now() - last.writtenMs) < TURN_MS && existsSync(last.text)) return false;
  attempt(() => replaceFile(path, sign));
  return true;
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
