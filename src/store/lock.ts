// The ledger's lock keeps sweeps from piling up. It is a lease, which a stopped or stuck holder loses, so it can have
// two holders. Safety never depends on it, and a caller that cannot get it continues without it.

import { closeSync, constants, fstatSync, mkdirSync, openSync, rmdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { lockSync } from "proper-lockfile";
import { deadlineIn, sleep } from "../host/clock.ts";
import { attempt, attemptAsync, tolerate } from "../host/failure.ts";
import { O_CLOEXEC } from "../host/files.ts";

const STALE_AFTER_MS = 3000;
const RETRY_MS = 20;

export interface Lock {
  /** Set if the lock could not be taken. */
  whyNotHeld?: string;
  /** True once another process has taken the lock over. */
  lost(): boolean;
}

export async function withLock<Value>(
  dataDir: string,
  patienceMs: number,
  action: (lock: Lock) => Promise<Value>,
): Promise<Value> {
  const path = join(dataDir, "lock");
  const release = await attemptAsync(() => acquire(dataDir, path, patienceMs));
  if (!release.ok)
    return action({ whyNotHeld: `going on without the lock: ${release.error.message}`, lost: () => false });

  // The library notices a takeover only at its next heartbeat, and a holder that resumes may write before that. So the
  // lock directory is kept open, which stops the next holder's directory from getting the same inode.
  const ours = attempt(() => openSync(path, constants.O_DIRECTORY | O_CLOEXEC));
  const lost = () => ours.ok && !isAt(path, ours.value);
  try {
    return await action({ lost });
  } finally {
    // A lease that cannot be released runs out by itself.
    if (!lost()) attempt(release.value);
    if (ours.ok) closeSync(ours.value);
  }
}

/**
 * Retries here, because the library's retries count tries instead of time, and would also retry on a read-only disk.
 */
async function acquire(dataDir: string, lockfilePath: string, patienceMs: number): Promise<() => void> {
  mkdirSync(dataDir, { recursive: true, mode: 0o700 });
  // By default a lost lease throws from a timer.
  const options = { lockfilePath, realpath: false, stale: STALE_AFTER_MS, onCompromised: () => undefined };
  for (const patience = deadlineIn(patienceMs); ; await sleep(RETRY_MS)) {
    const release = tolerate(["ELOCKED"], () => lockSync(dataDir, options));
    if (release) return release;
    if (removeIfFromFuture(lockfilePath)) continue;
    if (patience() === 0) throw new Error("another process holds it");
  }
}

/**
 * Removes a lock that is dated in the future, because after the clock was set back the library would wait for it to
 * catch up. The margin allows for the library dating a new lock up to a second ahead.
 */
function removeIfFromFuture(path: string): boolean {
  const isAhead = (statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0) > Date.now() + STALE_AFTER_MS;
  if (isAhead) tolerate(["ENOENT"], () => rmdirSync(path));
  return isAhead;
}

function isAt(path: string, descriptor: number): boolean {
  const same = attempt(() => statSync(path).ino === fstatSync(descriptor).ino);
  return same.ok && same.value;
}
