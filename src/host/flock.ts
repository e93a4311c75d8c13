// flock(2). The lock belongs to the open file, so it ends when that is closed or its process dies.

import { closeSync, constants, renameSync, writeFileSync } from "node:fs";
import { type Deadline, sleep } from "./clock.ts";
import { tolerate } from "./failure.ts";
import { ABSENT, openFile, openToAppend, withDescriptor, withTemporary } from "./files.ts";
import { libc } from "./libc.ts";

const LOCK_EX = 2;
const LOCK_NB = 4;
const RETRY_MS = 10;

const tryFlock = (descriptor: number): boolean =>
  tolerate(["EAGAIN"], () => libc("flock", descriptor, LOCK_EX | LOCK_NB)) === 0;

/** Whether another process holds the lock on this file. */
export const isFlocked = (path: string): boolean =>
  tolerate(ABSENT, () => withDescriptor(openFile(path), (file) => !tryFlock(file))) ?? false;

/** A descriptor that holds the lock on this file, which is made if need be. Undefined if another process has it. */
export function openFlocked(path: string): number | undefined {
  const file = openToAppend(path);
  return tryFlock(file) ? file : void closeSync(file);
}

/** Makes a file that is locked and whole before it gets its name, so that nobody takes it for a dead process's. */
export const createFlocked = (path: string, text: string): number =>
  withTemporary(path, (temporary) => {
    const file = openToAppend(temporary);
    tryFlock(file);
    writeFileSync(file, text);
    renameSync(temporary, path);
    return file;
  });

/** Holds the lock on `path` while `action` runs. It polls, since nothing could end a blocking wait at the deadline. */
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
