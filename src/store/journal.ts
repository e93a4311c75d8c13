// The journal has every ADD, DEL and change. ADDs and DELs fill it quickly, so before an old segment is dropped, its
// changes are moved to an archive.

import { fstatSync, readSync, statSync } from "node:fs";
import * as z from "zod/mini";
import { attempt, tolerate } from "../host/failure.ts";
import { ABSENT, openFile, readIfPresent, removeIfPresent, withDescriptor } from "../host/files.ts";
import { decode, maybeFlag, maybeText, validate } from "../host/schema.ts";
import { jsonLine } from "../host/text.ts";
import { FORMAT_VERSION, type JournalEntry, type JournalEvent, journalEntry, redacted } from "./formats.ts";
import { openSegments } from "./segments.ts";

export const CLOSED_SEGMENTS = { journal: 7, archive: 3 };

const recentIn = (dataDir: string) => openSegments(dataDir, "journal", CLOSED_SEGMENTS.journal);
const archiveIn = (dataDir: string) => openSegments(dataDir, "archive", CLOSED_SEGMENTS.archive);

/** Never throws. */
export type Journal = (events: JournalEvent[]) => void;

export function openJournal(dataDir: string, trigger: string, fallback: (text: string) => void): Journal {
  return (events) => {
    if (events.length === 0) return;
    const head = { version: FORMAT_VERSION, time: new Date().toISOString(), trigger };
    const linesOf = (entries: object[]) => entries.map((event) => jsonLine({ ...head, ...event })).join("");
    const written = attempt(() => recentIn(dataDir).append(linesOf(events), (path) => archive(dataDir, path)));
    if (!written.ok)
      fallback(`ledger: cannot write the journal: ${written.error.message}\n${linesOf(events.map(redacted))}`);
  };
}

/**
 * The events that are not archived: those that every pod causes, and those that changed nothing. Any other event is
 * archived, including one that a later release adds.
 */
const ROUTINE = /^(add|del|adopt|warning|would-.*)$/;
/** The few fields by which lines are chosen. They take much less time to validate than a whole entry. */
const gistSchema = z.lazy(() =>
  z.object({ event: z.string(), id: maybeText(), chain: maybeText(), routine: maybeFlag() }),
);

/** Moves the changes in an old segment to the archive, and drops the rest. */
function archive(dataDir: string, segment: string): void {
  const changed = new Set<string | undefined>();
  function matters(line: string): boolean {
    const entry = attempt(() => decode(gistSchema, line));
    if (!entry.ok) return false;
    const { event, id, routine } = entry.value;
    // Keep the first ADD after a change, because `undo` must know that the container has restarted since.
    if (event === "add") return changed.delete(id);
    return !routine && !ROUTINE.test(event) && Boolean(changed.add(id));
  }
  const mattersIn = (path: string) => (readIfPresent(path) ?? "").split("\n").filter(matters);
  const kept = archiveIn(dataDir);
  // This fills `changed` with the IDs whose changes are in the archive already.
  for (const path of kept.paths()) mattersIn(path);
  const lines = mattersIn(segment);
  if (lines.length > 0) kept.append(`${lines.join("\n")}\n`, removeIfPresent);
  removeIfPresent(segment);
}

export interface JournalFilter {
  where?(gist: z.output<typeof gistSchema>): boolean;
  /** Only the entries of this container. A line that lacks the ID is not even parsed, since a plugin call has little time. */
  id?: string;
  /** How many of the newest segments to read. */
  segments?: number;
  /** Called for each line that is cut short or of a newer format. */
  onUnreadable?(): void;
}

function* entriesIn(text: string, { id, where, onUnreadable }: JournalFilter): Generator<JournalEntry> {
  function parse(line: string): JournalEntry | undefined {
    const json: unknown = JSON.parse(line);
    return where?.(validate(gistSchema, json)) === false ? undefined : validate(journalEntry, json);
  }
  for (const line of text.split("\n").filter((each) => each !== "" && each.includes(id ?? ""))) {
    const entry = attempt(() => parse(line));
    if (!entry.ok) onUnreadable?.();
    else if (entry.value && (!id || entry.value.id === id)) yield entry.value;
  }
}

/** Oldest first, with one segment in memory at a time. */
export function* readJournal(dataDir: string, filter: JournalFilter = {}): Generator<JournalEntry> {
  const paths = [...archiveIn(dataDir).paths(), ...recentIn(dataDir).paths()];
  for (const path of paths.slice(-(filter.segments ?? 0))) yield* entriesIn(readIfPresent(path) ?? "", filter);
}

/** A position in the journal. A segment is identified by its inode, because rotation renames it. */
export interface Cursor {
  inode: number;
  offset: number;
}

/** The position in an empty journal. */
const START: Cursor = { inode: 0, offset: 0 };

export function journalEnd(dataDir: string): Cursor {
  const last = recentIn(dataDir)
    .paths()
    .flatMap((path) => statSync(path, { throwIfNoEntry: false }) ?? [])
    .at(-1);
  return last ? { inode: last.ino, offset: last.size } : START;
}

/**
 * The wanted entries between two positions, and the position after the last whole line. If the segment of `from` is
 * gone, reading starts at the oldest segment.
 */
export function readJournalBetween(dataDir: string, from: Cursor, to: Cursor, filter: JournalFilter) {
  const paths = recentIn(dataDir).paths();
  const first = paths.findIndex((path) => statSync(path, { throwIfNoEntry: false })?.ino === from.inode);
  let entries: JournalEntry[] = [];
  let cursor = from;
  for (const path of paths.slice(Math.max(first, 0))) {
    const file = tolerate(ABSENT, () => openFile(path));
    if (file === undefined) continue;
    withDescriptor(file, () => {
      const { ino: inode, size } = fstatSync(file);
      const start = inode === from.inode && from.offset <= size ? from.offset : 0;
      const bytes = Buffer.alloc(Math.max(0, (inode === to.inode ? to.offset : size) - start));
      const whole = bytes.subarray(0, readSync(file, bytes, 0, bytes.length, start)).lastIndexOf("\n") + 1;
      entries = [...entries, ...entriesIn(bytes.toString("utf8", 0, whole), filter)];
      cursor = { inode, offset: start + whole };
    });
    if (cursor.inode === to.inode) break;
  }
  return { entries, cursor };
}
