// The data directory as one interface, with the heartbeat and the counters that are kept in it.

import { statSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import type { Attachment } from "../cni/attachment.ts";
import type { Mode } from "../cni/settings.ts";
import { type BootStamp, isFromElsewhere, secondsSince } from "../host/boot-stamp.ts";
import { attempt, tolerate } from "../host/failure.ts";
import { ABSENT, filesIn, namesIn, openToAppend, removeIfPresent, TEMPORARY, withDescriptor } from "../host/files.ts";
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

const TEMPORARY_SECONDS = 600;

/**
 * The key of the heartbeat in `store.last`. A DaemonSet can be deleted while a node is down, and nothing would then
 * tell that node's plugin to stop. So an entry with `requireWatch` enforces only while `watch` renews this note.
 */
export const HEARTBEAT = "heartbeat";

/** A heartbeat lapses after this long, which is enough for the DaemonSet's pod to be replaced. */
const LAPSE_SECONDS = 120;
/**
 * How long after a boot the last boot's heartbeat still counts. Pods start before the watch does, and the kubelet may
 * first have to wait for its API server.
 */
const BOOT_SECONDS = 300;

/** A counter that many processes raise without a lock. Its value is the size of a file to which they append bytes. */
type Tally = "removed" | "reordered" | "repaired" | "errors";

/** At this value a counter starts again from zero, which Prometheus treats as a restart. */
const TALLY_LIMIT = 1_000_000;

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
    removeAbandonedFiles: () => removeAbandoned(dataDir),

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

/** The store of a dry run, which reads the data directory and writes nothing. */
export function openReadOnlyStore(dataDir: string): Store {
  const ignore = () => undefined;
  return {
    ...openStore(dataDir, ignore),
    ...openNotes(dataDir, { isReadOnly: true }),
    writeRecord: ignore,
    createRecord: () => true,
    dropRecord: ignore,
    removeAbandonedFiles: ignore,
    raiseTally: ignore,
    withLock: (_, action) => action({ lost: () => false }),
  };
}

/** The mode that the DaemonSet's watch allows. Undefined if no watch has run lately. */
export function watchedMode(
  { last }: Pick<Store, "last">,
  now: BootStamp,
): { mode: Mode; because: string } | undefined {
  const beat = last.read(HEARTBEAT);
  const isRecent = beat?.boot === now.boot ? now.uptime - beat.uptime < LAPSE_SECONDS : now.uptime < BOOT_SECONDS;
  return isRecent && beat?.mode ? { mode: beat.mode, because: beat.because ?? "the DaemonSet says so" } : undefined;
}

export const tallyPath = (dataDir: string, tally: Tally) => join(dataDir, "tally", tally);

export const readTally = (dataDir: string, tally: Tally): number =>
  tolerate(ABSENT, () => statSync(tallyPath(dataDir, tally)).size) ?? 0;

/** Never throws, because the journal has already reported a disk that cannot be written. */
export function raiseTally(dataDir: string, tally: Tally, amount: number): void {
  if (amount === 0) return;
  const path = tallyPath(dataDir, tally);
  attempt(() => {
    if (readTally(dataDir, tally) >= TALLY_LIMIT) removeIfPresent(path);
    withDescriptor(openToAppend(path), (file) => writeFileSync(file, ".".repeat(amount)));
  });
}

/**
 * Removes the temporary files and spool files that killed processes left. Their age is by the wall clock: if that
 * jumps, the worst result is one write that fails and is reported.
 */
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
