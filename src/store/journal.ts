import { closeSync, fchmodSync, fstatSync, readSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { decode } from "../cni/schema.ts";
import { attempt, tolerate } from "../host/attempt.ts";
import {
  ABSENT,
  filesIn,
  openFile,
  openToAppend,
  readIfPresent,
  removeIfPresent,
  uniqueSuffix,
  withDescriptor,
} from "../host/files.ts";
import { jsonLine } from "../host/text.ts";
import { FORMAT_VERSION, type JournalEntry, type JournalEvent, journalEntry } from "./formats.ts";

export const SEGMENT_BYTES = 4 * 1024 * 1024;
export const OLD_SEGMENTS_KEPT = 7;
const CURRENT = "journal.jsonl";
const OLD_SEGMENT = /^journal-(\d{10})-.*\.jsonl$/;

/** Never throws. */
export type Journal = (events: JournalEvent[]) => void;

export function openJournal(dataDir: string, trigger: string, fallback: (text: string) => void): Journal {
  return (events) => {
    if (events.length === 0) return;
    const time = new Date().toISOString();
    const lines = events.map((event) => jsonLine({ version: FORMAT_VERSION, time, trigger, ...event })).join("");
    const written = attempt(() => append(dataDir, lines));
    if (!written.ok) fallback(`ledger: cannot write the journal: ${written.why}\n${lines}`);
  };
}

/** One O_APPEND write, so that writers need no lock. */
function append(dataDir: string, lines: string): void {
  const path = join(dataDir, CURRENT);
  const descriptor = openToAppend(path);
  try {
    const { size } = fstatSync(descriptor);
    writeFileSync(descriptor, endsInHalfLine(descriptor, size) ? `\n${lines}` : lines);
    if (size + lines.length >= SEGMENT_BYTES) rotate(dataDir);
  } finally {
    closeSync(descriptor);
  }
}

/** A full disk or a crash can leave half a line, which must not swallow the next one. */
function endsInHalfLine(descriptor: number, size: number): boolean {
  const last = Buffer.from("\n");
  if (size > 0) readSync(descriptor, last, 0, 1, size - 1);
  if (last.toString() === "\n") return false;
  // Another call's write looks the same while it lasts. chmod needs the inode's lock, and so waits for that to end.
  fchmodSync(descriptor, 0o600);
  return fstatSync(descriptor).size === size;
}

/** Each rotation takes a name of its own, so two at once cannot overwrite a segment. */
function rotate(dataDir: string): void {
  const last = Number(OLD_SEGMENT.exec(oldSegments(dataDir).at(-1) ?? "")?.[1] ?? 0);
  const name = `journal-${String(last + 1).padStart(10, "0")}-${uniqueSuffix()}.jsonl`;
  tolerate(["ENOENT"], () => renameSync(join(dataDir, CURRENT), join(dataDir, name)));
  for (const old of oldSegments(dataDir).slice(0, -OLD_SEGMENTS_KEPT)) removeIfPresent(join(dataDir, old));
}

const oldSegments = (dataDir: string) =>
  filesIn(dataDir)
    .filter((name) => OLD_SEGMENT.test(name))
    .sort();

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

const segmentPaths = (dataDir: string) => [...oldSegments(dataDir), CURRENT].map((name) => join(dataDir, name));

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
  for (const path of segmentPaths(dataDir).slice(-(only.segments ?? 0)))
    yield* entriesIn(readIfPresent(path) ?? "", only);
}

/** A place in the journal. A segment is known by its inode, since rotation renames it. */
export interface Cursor {
  inode: number;
  offset: number;
}

/** Of a journal that is empty. */
const START: Cursor = { inode: 0, offset: 0 };

export function journalEnd(dataDir: string): Cursor {
  const last = segmentPaths(dataDir)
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
  const paths = segmentPaths(dataDir);
  const first = paths.findIndex((path) => statSync(path, { throwIfNoEntry: false })?.ino === from.inode);
  let [entries, cursor]: [JournalEntry[], Cursor] = [[], from];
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
