// File locks with flock(2). A lock belongs to the open file, so it is released when the file is closed or its process
// dies.

import { closeSync, constants, renameSync, writeFileSync } from "node:fs";
import { type Deadline, sleep } from "./clock.ts";
import { tolerate } from "./failure.ts";
import { ABSENT, openFile, openToAppend, withDescriptor, withTemporary } from "./files.ts";
import { libc } from "./libc.ts";

const LOCK_EX = 2;
const LOCK_NB = 4;
const RETRY_MS = 10;

/** Whether another process holds the lock on this file. */
export const isFlocked = (path: string): boolean =>
  tolerate(ABSENT, () => withDescriptor(openFile(path), (file) => !tryFlock(file))) ?? false;

/** Opens or creates the file and locks it. Returns the descriptor, or undefined if another process holds the lock. */
export function openFlocked(path: string): number | undefined {
  const file = openToAppend(path);
  if (tryFlock(file)) return file;
  closeSync(file);
  return undefined;
}

/**
 * Creates a locked file and returns its descriptor. The file is locked and written before it gets its name, so that no
 * reader sees it unlocked and concludes that its process has died.
 */
export const createFlocked = (path: string, text: string): number =>
  withTemporary(path, (temporary) => {
    const file = openToAppend(temporary);
    tryFlock(file);
    writeFileSync(file, text);
    renameSync(temporary, path);
    return file;
  });

/** Holds the lock on `path` while `action` runs. Polls, because a blocking wait could not be ended at the deadline. */
export async function withFlock<Value>(
  path: string,
  deadline: Deadline,
  action: () => Value | Promise<Value>,
): Promise<Value> {
  const descriptor = openFile(path, constants.O_RDWR | constants.O_CREAT, 0o640);
  try {
    while (!tryFlock(descriptor)) {
      if (deadline() === 0) throw new Error(`timed out waiting for the lock on ${path}`);
      await sleep(RETRY_MS);
    }
    return await action();
  } finally {
    closeSync(descriptor);
  }
}

const tryFlock = (descriptor: number): boolean =>
  tolerate(["EAGAIN"], () => libc("flock", descriptor, LOCK_EX | LOCK_NB)) === 0;
