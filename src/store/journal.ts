// Every ADD, DEL and decision. Pods come and go all day, so before a segment is dropped, its changes move to an archive.

import { fstatSync, readSync, statSync } from "node:fs";
import * as z from "zod/mini";
import { decode } from "../cni/schema.ts";
import { attempt, tolerate } from "../host/failure.ts";
import { ABSENT, openFile, readIfPresent, removeIfPresent, withDescriptor } from "../host/files.ts";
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
    const linesOf = (some: object[]) => some.map((event) => jsonLine({ ...head, ...event })).join("");
    const written = attempt(() => recentIn(dataDir).append(linesOf(events), (path) => archive(dataDir, path)));
    if (!written.ok)
      fallback(`ledger: cannot write the journal: ${written.error.message}\n${linesOf(events.map(redacted))}`);
  };
}

/** What any pod may cause, or what changed nothing. An event of a later release is thus kept. */
const ROUTINE = /^(add|del|adopt|warning|would-.*)$/;
const gist = z.lazy(() =>
  z.object({ event: z.string(), id: z.optional(z.string()), routine: z.optional(z.boolean()) }),
);

/** Moves the changes in an old segment to the archive, and drops the rest. */
function archive(dataDir: string, segment: string): void {
  const changed = new Set<string | undefined>();
  function matters(line: string): boolean {
    const entry = attempt(() => decode(gist, line));
    if (!entry.ok) return false;
    const { event, id, routine } = entry.value;
    // `undo` must know that the container has begun another life since.
    if (event === "add") return changed.delete(id);
    return !routine && !ROUTINE.test(event) && Boolean(changed.add(id));
  }
  const mattersIn = (path: string) => (readIfPresent(path) ?? "").split("\n").filter(matters);
  const kept = archiveIn(dataDir);
  for (const path of kept.paths()) mattersIn(path);
  const lines = mattersIn(segment);
  if (lines.length > 0) kept.append(`${lines.join("\n")}\n`, removeIfPresent);
  removeIfPresent(segment);
}

export interface JournalFilter {
  /** Lines without this text are skipped unparsed. */
  mentioning?: string;
  /** So are all but the ADDs, DELs and adoptions of containers whose chain has one of these hashes. */
  chains?: Set<string>;
  /** How many of the newest segments to read. */
  segments?: number;
  /** Called for each line that is cut short or of a newer format. */
  onUnreadable?(): void;
}

const mayMatch = (line: string, { mentioning = "", chains }: JournalFilter) =>
  line.includes(mentioning) && (chains?.has(/"chain":"CNI-DN-(\w+)"/.exec(line)?.[1] ?? "") ?? true);

function* entriesIn(text: string, only: JournalFilter): Generator<JournalEntry> {
  for (const line of text.split("\n")) {
    if (line === "" || !mayMatch(line, only)) continue;
    const entry = attempt(() => decode(journalEntry, line));
    if (entry.ok) yield entry.value;
    else only.onUnreadable?.();
  }
}

/** Oldest first, with one segment in memory at a time. */
export function* readJournal(dataDir: string, only: JournalFilter = {}): Generator<JournalEntry> {
  const paths = [...archiveIn(dataDir).paths(), ...recentIn(dataDir).paths()];
  for (const path of paths.slice(-(only.segments ?? 0))) yield* entriesIn(readIfPresent(path) ?? "", only);
}

/** A place in the journal. A segment is known by its inode, since rotation renames it. */
export interface Cursor {
  inode: number;
  offset: number;
}

/** Of a journal that is empty. */
const START: Cursor = { inode: 0, offset: 0 };

export function journalEnd(dataDir: string): Cursor {
  const last = recentIn(dataDir)
    .paths()
    .flatMap((path) => statSync(path, { throwIfNoEntry: false }) ?? [])
    .at(-1);
  return last ? { inode: last.ino, offset: last.size } : START;
}

/** The wanted entries between two places, and the place after the last whole line. If `from` is gone, all is new. */
export function readJournalBetween(
  dataDir: string,
  from: Cursor,
  to: Cursor,
  isWanted: (entry: JournalEntry) => boolean,
) {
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
      entries = [...entries, ...entriesIn(bytes.toString("utf8", 0, whole), {}).filter(isWanted)];
      cursor = { inode, offset: start + whole };
    });
    if (cursor.inode === to.inode) break;
  }
  return { entries, cursor };
}
