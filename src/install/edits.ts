// Changes to configuration files that a runtime may be reading at that very moment.

import { chmodSync, chownSync, mkdirSync, readFileSync, renameSync, rmdirSync, statSync, writeFileSync } from "node:fs";
import { dirname } from "node:path";
import { createTwoFilesPatch } from "diff";
import { Failure, hasCode, tolerate } from "../host/failure.ts";
import {
  ABSENT,
  openFile,
  realPathOf,
  removeIfPresent,
  temporariesOf,
  withDescriptor,
  withTemporary,
} from "../host/files.ts";
import { revertEntries } from "./entry.ts";

const MOST_TRIES = 5;

/** A text is undefined if the file does not exist. Texts are Latin-1, which maps each byte to a character and back. */
export interface Edit {
  path: string;
  before?: string;
  after?: string;
}

export type TextChange = [path: string, change: (text: string) => string | undefined];

const latin1At = (path: string) =>
  tolerate(ABSENT, () => withDescriptor(openFile(path), (file) => readFileSync(file, "latin1")));

/** Applies the changes in their order, and returns one edit for each file whose text then differs. */
export function planEdits(changes: TextChange[]): Edit[] {
  return [...Map.groupBy(changes, ([path]) => realPathOf(path)).values()].flatMap((ofFile) => {
    const path = ofFile[0]?.[0] ?? "";
    const before = latin1At(path);
    const after = ofFile.reduce((text, [, change]) => change(text ?? ""), before);
    return after === before ? [] : { path, before, after };
  });
}

export function diffOf({ path, before = "", after = "" }: Edit): string {
  const [old, updated] = [before, after].map((text) => Buffer.from(text, "latin1").toString().replaceAll("\r\n", "\n"));
  return createTwoFilesPatch(path, path, old ?? "", updated ?? "").replace(/^.*?(?=^--- )/ms, "");
}

/**
 * Writes by rename, because a partial conflist fails every pod. Keeps the file's mode and owner, and a symlink to it.
 */
export function applyEdit({ path, before, after }: Edit): void {
  const requireUnchanged = () => {
    if (latin1At(path) !== before)
      throw new Failure("file-changed", `${path} changed while it was being edited; try again`);
  };
  if (after === undefined) {
    requireUnchanged();
    removeDropIn(path);
    return;
  }
  const target = realPathOf(path);
  const old = before === undefined ? undefined : statSync(target);
  if (!old) mkdirSync(dirname(target), { recursive: true, mode: 0o755 });
  withTemporary(target, (temporary) => {
    writeFileSync(temporary, after, { encoding: "latin1", mode: 0o600, flush: true });
    chmodSync(temporary, old?.mode ?? 0o644);
    const { uid, gid } = statSync(temporary);
    if (old && (old.uid !== uid || old.gid !== gid)) chownSync(temporary, old.uid, old.gid);
    requireUnchanged();
    renameSync(temporary, target);
  });
}

/** Reverts an edit. If another program has written the file since, only the ledger entry is reverted. */
export function revertEdit(edit: Edit, triesLeft = MOST_TRIES): void {
  const { path, before, after } = edit;
  const current = latin1At(path);
  let reverted = current;
  if (current === after) reverted = before;
  else if (current && before && after) reverted = revertEntries(before, current, after);
  try {
    if (reverted !== current) applyEdit({ path, before: current, after: reverted });
    else if (current === undefined && before === undefined) removeDropIn(path);
  } catch (error) {
    // Linkerd rewrites the file whenever it changes, and so perhaps at this very moment.
    if (!hasCode(error, "file-changed") || triesLeft === 1) throw error;
    revertEdit(edit, triesLeft - 1);
  }
}

/** Also removes the directory if that is then empty. A drop-in is the only kind of file that an edit removes. */
function removeDropIn(path: string): void {
  for (const file of [path, ...temporariesOf(path)]) removeIfPresent(file);
  tolerate([...ABSENT, "ENOTEMPTY", "EBUSY"], () => rmdirSync(dirname(path)));
}
