// The ledger's lock keeps sweeps from piling up. It is a lease, which a holder that is stopped or stuck loses. So it can
// have two holders: safety never rests on it, and a caller that cannot get it goes on.

import { closeSync, constants, fstatSync, mkdirSync, openSync, rmdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { lockSync } from "proper-lockfile";
import { deadlineIn, sleep } from "../host/clock.ts";
import { attempt, attemptAsync, tolerate } from "../host/failure.ts";
import { O_CLOEXEC } from "../host/files.ts";

const STALE_AFTER_MS = 3000;
const RETRY_MS = 20;

export interface Lock {
  /** Why it is not held. */
  whyNotHeld?: string;
  /** True once another process has taken it over from us. */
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

  // The library learns of a takeover only at its next heartbeat, and a holder that wakes up writes before that.
  // While our directory is open, the next holder's cannot get the same inode.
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

/** The library's own retries count tries and not time, and would also wait out a read-only disk. */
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

/** After the clock went back, the library would wait until it has caught up. It dates a new lock up to a second ahead. */
function removeIfFromFuture(path: string): boolean {
  const isAhead = (statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0) > Date.now() + STALE_AFTER_MS;
  if (isAhead) tolerate(["ENOENT"], () => rmdirSync(path));
  return isAhead;
}

function isAt(path: string, descriptor: number): boolean {
  const same = attempt(() => statSync(path).ino === fstatSync(descriptor).ino);
  return same.ok && same.value;
}
