import { mkdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { attempt, attemptAsync, hasCode } from "../host/attempt.ts";
import { deadlineIn, sleep } from "../host/clock.ts";

const STALE_AFTER_MS = 3000;
const RETRY_MS = 20;

/**
 * The lock keeps sweeps from piling up. It expires and can then have two holders, so safety never rests on it,
 * and a caller that cannot get it goes on.
 */
export interface Lock {
  /** Why it is not held. */
  trouble?: string;
  /** It is not held because others are at work: it changed hands, or was refreshed, while we waited. */
  isBusy: boolean;
  /** True once another process has taken it over from us. */
  lost(): boolean;
}

export async function withLock<Value>(
  dataDir: string,
  patienceMs: number,
  action: (lock: Lock) => Promise<Value>,
): Promise<Value> {
  const path = join(dataDir, "lock");
  const identify = () => attempt(() => `${statSync(path).ino} ${statSync(path).birthtimeMs}`);
  const touchedAt = () => attempt(() => statSync(path).mtimeMs);
  const before = touchedAt();
  const release = await attemptAsync(() => acquire(dataDir, path, patienceMs));
  const ours = identify();
  // Asked of the disk, because the library learns of a takeover only at its next timer.
  const lost = () => release.ok && !isDeepStrictEqual(identify(), ours);
  try {
    const isBusy = !release.ok && !isDeepStrictEqual(touchedAt(), before);
    return await action({
      isBusy,
      trouble: release.ok ? undefined : `going on without the lock: ${release.why}`,
      lost,
    });
  } finally {
    // A lock that cannot be released runs out by itself.
    if (release.ok && !lost()) await attemptAsync(release.value);
  }
}

async function acquire(dataDir: string, lockfilePath: string, patienceMs: number): Promise<() => Promise<void>> {
  const { default: lockfile } = await import("proper-lockfile");
  // By default a lost lock would throw from a timer.
  const options = { lockfilePath, realpath: false, stale: STALE_AFTER_MS, onCompromised: () => undefined };
  const patience = deadlineIn(patienceMs);
  mkdirSync(dataDir, { recursive: true, mode: 0o700 });
  // The library's own retries count attempts, not time, and also wait out a read-only disk.
  for (;;) {
    try {
      return await lockfile.lock(dataDir, options);
    } catch (error) {
      if (!hasCode(error, "ELOCKED") || patience() === 0) throw error;
      await sleep(Math.min(patience(), RETRY_MS * (1 + Math.random())));
    }
  }
}
