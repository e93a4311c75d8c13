// The ledger's lock keeps sweeps from piling up. It is a lease, which a holder that is stopped or stuck loses. So it can
// have two holders: safety never rests on it, and a caller that cannot get it goes on.

import { mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { lockSync } from "proper-lockfile";
import { attempt, attemptAsync, tolerate } from "../host/attempt.ts";
import { deadlineIn, sleep } from "../host/clock.ts";

const STALE_AFTER_MS = 3000;
const RETRY_MS = 20;

export interface Lock {
  /** Why it is not held. */
  trouble?: string;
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
  if (!release.ok) return action({ trouble: `going on without the lock: ${release.why}`, lost: () => false });

  // The library learns of a takeover only at its next heartbeat, and a holder that wakes up writes before that.
  const ours = identityOf(path);
  const lost = () => identityOf(path) !== ours;
  try {
    return await action({ lost });
  } finally {
    // A lease that cannot be released runs out by itself.
    if (!lost()) attempt(release.value);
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
    if (patience() === 0) throw new Error("another process holds it");
  }
}

/** The next holder's directory may get the same inode. */
function identityOf(path: string): string | undefined {
  const stats = attempt(() => statSync(path));
  return stats.ok ? `${stats.value.ino} ${stats.value.birthtimeMs}` : undefined;
}
