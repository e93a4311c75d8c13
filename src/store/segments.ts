// A file of lines that many processes append to without a lock, and that is closed as a segment when it is full.

import { fchmodSync, fstatSync, readSync, renameSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import {
  createIfAbsent,
  filesIn,
  openToAppend,
  removeIfPresent,
  TEMPORARY,
  uniqueSuffix,
  withDescriptor,
} from "../host/files.ts";

export const SEGMENT_BYTES = 4 * 1024 * 1024;

interface Segments {
  /** Oldest first. The last path is the open segment, which may not exist yet. */
  paths(): string[];
  /**
   * Appends in one O_APPEND write. If that fills the segment, `retire` is called for each closed one beyond the limit.
   */
  append(lines: string, retire: (path: string) => void): void;
}

/** The open segment is `NAME.jsonl`. The newest `closedKept` closed segments are kept as `NAME-NUMBER-….jsonl`. */
export function openSegments(dir: string, name: string, closedKept: number): Segments {
  const open = join(dir, `${name}.jsonl`);
  const numberOf = (file = "") => Number(new RegExp(`^${name}-(\\d{10})-.*\\.jsonl$`).exec(file)?.[1] ?? 0);
  const closed = () => filesIn(dir).filter(numberOf).sort();

  /**
   * Many processes can find the same segment full, and only one may close it, or the others would close the new one. So
   * the process first creates a claim file that is named for the inode.
   */
  function rotate(inode: number, retire: (path: string) => void): void {
    const claim = `${open}.${inode}${TEMPORARY}`;
    if (!createIfAbsent(claim, "")) return;
    try {
      if (statSync(open, { throwIfNoEntry: false })?.ino !== inode) return;
      const number = String(numberOf(closed().at(-1)) + 1).padStart(10, "0");
      renameSync(open, join(dir, `${name}-${number}-${uniqueSuffix()}.jsonl`));
      for (const file of closed().slice(0, -closedKept)) retire(join(dir, file));
    } finally {
      removeIfPresent(claim);
    }
  }

  return {
    paths: () => [...closed().map((file) => join(dir, file)), open],
    append: (lines, retire) =>
      withDescriptor(openToAppend(open), (descriptor) => {
        const { size, ino } = fstatSync(descriptor);
        writeFileSync(descriptor, endsInHalfLine(descriptor, size) ? `\n${lines}` : lines);
        if (size + lines.length >= SEGMENT_BYTES) rotate(ino, retire);
      }),
  };
}

/** A full disk or a crash can leave half a line, and the next line must not be joined to it. */
function endsInHalfLine(descriptor: number, size: number): boolean {
  const last = Buffer.from("\n");
  if (size > 0) readSync(descriptor, last, 0, 1, size - 1);
  if (last.toString() === "\n") return false;
  // Another process's unfinished write looks the same. chmod needs the inode's lock, so it waits for that write to end.
  fchmodSync(descriptor, 0o600);
  return fstatSync(descriptor).size === size;
}
