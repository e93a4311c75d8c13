// Writes to files that a runtime may be reading or running at that very moment.

import * as fs from "node:fs";
import { createTwoFilesPatch } from "diff";
import { tolerate } from "../host/attempt.ts";
import { ABSENT, withTemporary } from "../host/files.ts";

const OWN_BINARY = "/proc/self/exe";

export interface Edit {
  path: string;
  before: string;
  after: string;
}

/** Latin-1 maps each byte to one character and back, so even invalid UTF-8 survives. */
export function planEdit(path: string, change: (text: string) => string): Edit {
  const before = fs.readFileSync(path, "latin1");
  return { path, before, after: change(before) };
}

export function diffOf({ path, before, after }: Edit): string {
  const [old, updated] = [before, after].map((text) => Buffer.from(text, "latin1").toString().replaceAll("\r\n", "\n"));
  return createTwoFilesPatch(path, path, old ?? "", updated ?? "").replace(/^.*?(?=^--- )/ms, "");
}

/** Keeps the file's mode and owner, and a symlink to it. */
export function applyEdit({ path, before, after }: Edit): void {
  const target = fs.realpathSync(path);
  const { mode, uid, gid } = fs.statSync(target);
  withTemporary(target, (temporary) => {
    fs.writeFileSync(temporary, after, { encoding: "latin1", mode: 0o600, flush: true });
    if (uid !== process.geteuid?.() || gid !== process.getegid?.()) fs.chownSync(temporary, uid, gid);
    fs.chmodSync(temporary, mode);
    if (fs.readFileSync(target, "latin1") !== before)
      throw new Error(`${path} changed while it was being edited; try again`);
    fs.renameSync(temporary, target);
  });
}

export function isOwnBinary(path: string): boolean {
  const [placed, own] = [tolerate(ABSENT, () => fs.statSync(path)), fs.statSync(OWN_BINARY)];
  if (placed?.size !== own.size) return false;
  // A copy of ours has our time, which spares a timer reading 200 MB at each run.
  if (Math.abs(placed.mtimeMs - own.mtimeMs) < 1) return true;
  const [theirs, ours] = [fs.openSync(path, "r"), fs.openSync(OWN_BINARY, "r")];
  const [left, right] = [Buffer.alloc(1 << 20), Buffer.alloc(1 << 20)];
  try {
    while (fs.readSync(theirs, left) + fs.readSync(ours, right) > 0) if (!left.equals(right)) return false;
    return true;
  } finally {
    fs.closeSync(theirs);
    fs.closeSync(ours);
  }
}

/** By rename: a running plugin keeps its old file, and no runtime meets half a binary or "text file busy". */
export function placeOwnBinary(path: string): void {
  withTemporary(path, (temporary) => {
    fs.copyFileSync(OWN_BINARY, temporary);
    fs.chmodSync(temporary, 0o755);
    fs.utimesSync(temporary, new Date(), fs.statSync(OWN_BINARY).mtimeMs / 1000);
    const descriptor = fs.openSync(temporary, "r");
    try {
      fs.fsyncSync(descriptor);
    } finally {
      fs.closeSync(descriptor);
    }
    fs.renameSync(temporary, path);
  });
}
