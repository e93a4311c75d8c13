// A lock file under flock(2), which the kernel frees when its holder dies. A holder that is stopped or stuck ceases to
// touch the file, and is then replaced.

import { closeSync, fstatSync, futimesSync, statSync } from "node:fs";
import { attempt, attemptAsync, tolerate } from "../host/attempt.ts";
import { deadlineIn, sleep } from "../host/clock.ts";
import { ABSENT, openToAppend, removeIfPresent } from "../host/files.ts";
import { tryFlock } from "../host/flock.ts";

const STALE_AFTER_MS = 3000;
const TOUCH_MS = 500;
const RETRY_MS = 20;

export interface HeldLock {
  /** True once another process has taken it over from us. */
  lost(): boolean;
  release(): void;
}

/**
 * The lock keeps sweeps from piling up. It expires and can then have two holders, so safety never rests on it,
 * and a caller that cannot get it goes on.
 */
export interface Lock extends Pick<HeldLock, "lost"> {
  /** Why it is not held. */
  trouble?: string;
}

export async function withLock<Value>(
  path: string,
  patienceMs: number,
  action: (lock: Lock) => Promise<Value>,
): Promise<Value> {
  const held = await attemptAsync(async () => {
    for (const patience = deadlineIn(patienceMs); ; await sleep(RETRY_MS)) {
      const lock = tryLock(path, STALE_AFTER_MS);
      if (lock) return lock;
      if (patience() === 0) throw new Error("another process holds it");
    }
  });
  if (!held.ok) return action({ trouble: `going on without the lock: ${held.why}`, lost: () => false });
  try {
    return await action(held.value);
  } finally {
    held.value.release();
  }
}

/** For a job that any one process can do for all. Where the lock cannot be tried, each does it. */
export async function unlessLocked(path: string, action: () => Promise<void>): Promise<void> {
  const held = attempt(() => tryLock(path, STALE_AFTER_MS));
  if (!held.ok) return action();
  if (held.value) await action().finally(held.value.release);
}

/** Undefined if another process has it. If that one has not touched it for so long, the next try succeeds. */
export function tryLock(path: string, staleAfterMs: number): HeldLock | undefined {
  const file = openToAppend(path);
  let held: HeldLock | undefined;
  try {
    const isLocked = tryFlock(file);
    const { ino, mtimeMs } = fstatSync(file);
    // A holder unlinks the file as it leaves, so ours may be one that nobody else will ever open.
    const isCurrent = () => tolerate(ABSENT, () => statSync(path).ino) === ino;
    if (isLocked && isCurrent()) held = hold(path, file, isCurrent);
    else if (Math.abs(Date.now() - mtimeMs) > staleAfterMs && isCurrent()) removeIfPresent(path);
    return held;
  } finally {
    if (!held) closeSync(file);
  }
}

/** Where a touch or the unlink fails, the worst is that the lock has a second holder. */
function hold(path: string, file: number, isCurrent: () => boolean): HeldLock {
  const touch = () => attempt(() => futimesSync(file, new Date(), new Date()));
  const heartbeat = setInterval(touch, TOUCH_MS);
  touch();
  return {
    lost: () => !isCurrent(),
    release() {
      clearInterval(heartbeat);
      attempt(() => isCurrent() && removeIfPresent(path));
      closeSync(file);
    },
  };
}
