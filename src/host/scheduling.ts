// Some work holds a lock of the kernel's from start to end. A process that gets a hundredth of a CPU holds it a hundred
// times as long, so one that can wait first finds out how much CPU it gets.

import { type Deadline, sleep } from "./clock.ts";
import { attempt, Failure } from "./failure.ts";
import { libc } from "./libc.ts";

const LONGEST_HOLD_MS = 1000;
/** Several of the scheduler's slices, since a process that has slept gets its first at once. */
const TRIAL_MS = 20;
/** The least that a process is ever left with, and the most that we ask for. */
const SHARES = { least: 0.01, most: 0.25 };
const RETRY_MS = 1000;

let canWait = false;

/** For a process that nobody waits for. */
export function yieldWhenStarved(): void {
  canWait = true;
}

/** Waits until work that takes `cpuMs()` would hold others up for under a second. */
export async function awaitCpuFor(cpuMs: () => number, deadline: Deadline): Promise<void> {
  const share = canWait ? Math.min(cpuMs() / LONGEST_HOLD_MS, SHARES.most) : 0;
  while (share > SHARES.least && !getsShare(share)) {
    if (deadline() <= RETRY_MS)
      throw new Failure(
        "out-of-time",
        "ledger gets so little CPU that it would hold up other programs; raise its CPU request",
      );
    await sleep(RETRY_MS);
  }
}

function getsShare(share: number): boolean {
  const before = process.cpuUsage();
  const end = performance.now() + TRIAL_MS / share;
  while (performance.now() < end) {
    const { user, system } = process.cpuUsage(before);
    if (user + system >= TRIAL_MS * 1000) return performance.now() < end;
  }
  return false;
}

const PRIO_PROCESS = 0;
const NICE = -15;

/** For a process that many others wait for, and that they must not starve. Children inherit it. If we may not, no matter. */
export const raisePriority = (): void => void attempt(() => libc("setpriority", PRIO_PROCESS, 0, NICE));
