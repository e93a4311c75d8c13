// How a run shares out its time. A plugin call has a few seconds, so a slow step must leave some for the later ones.
import type { Deadline } from "../host/clock.ts";

export const budgetOf = (totalMs = 5000) => ({
  totalMs,

  // These count from the start of the process.
  /** A call that is still at work sees to it that a follow-up will finish what it cannot. */
  lateMs: 0.4 * totalMs,
  /** It stops waiting, and says what it has left undone. */
  deadlineMs: 0.88 * totalMs,
  /** It ends even in a system call that hangs. */
  watchdogMs: 0.94 * totalMs,

  // These count back from the deadline.
  /** A removal does not begin unless this much is left for its second look. */
  recheckMs: 0.1 * totalMs,
  /** What waiting and gathering leave for the removal. A run that has less is spent. */
  removalMs: 0.14 * totalMs,
});

export type Budget = ReturnType<typeof budgetOf>;

/** The same deadline, but so much earlier. */
export const leaving =
  (reserveMs: number, deadline: Deadline): Deadline =>
  () =>
    Math.max(0, deadline() - reserveMs);
