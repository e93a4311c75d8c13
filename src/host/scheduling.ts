// Keeps a shortage of CPU in this process from stalling other programs.
//
// Some work holds a kernel lock from start to end. A process that gets 1% of a CPU holds that lock a hundred times as
// long. So a process that can afford to wait first measures how much CPU it gets.

import { type Deadline, sleep } from "./clock.ts";
import { attempt, Failure } from "./failure.ts";
import { libc } from "./libc.ts";

const LONGEST_HOLD_MS = 1000;
/**
 * The CPU time of one measurement. It spans several scheduler slices, because a process that has slept gets its first
 * slice at once.
 */
const TRIAL_MS = 20;
/** Shares of one CPU: the least that any process gets, and the most that we wait for. */
const SHARES = { least: 0.01, most: 0.25 };
const RETRY_MS = 1000;

const PRIO_PROCESS = 0;
const NICE = -15;

let canWait = false;

/** Allows `awaitCpuFor` to wait. Call it only in a process that no other program waits for. */
export function yieldWhenStarved(): void {
  canWait = true;
}

/** Waits until this process gets enough CPU to finish `cpuMs()` of work in under a second. */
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

/**
 * For a process that many others wait for, so that they do not starve it. Children inherit the priority. A refusal is
 * ignored.
 */
export const raisePriority = (): void => void attempt(() => libc("setpriority", PRIO_PROCESS, 0, NICE));

/** Spins for `TRIAL_MS` of CPU time, to measure whether this process gets at least that share of a CPU. */
function getsShare(share: number): boolean {
  const before = process.cpuUsage();
  const end = performance.now() + TRIAL_MS / share;
  while (performance.now() < end) {
    const { user, system } = process.cpuUsage(before);
    if (user + system >= TRIAL_MS * 1000) return performance.now() < end;
  }
  return false;
}
