// How a run shares out its time. A plugin call has a few seconds, so a slow step must leave some for the later ones.
import type { Deadline } from "../host/clock.ts";

/** A removal does not begin unless this much is left for its second look. */
export const SECOND_LOOK_MS = 500;

/** What waiting and gathering leave for the removal. A run that has less is spent. */
export const REMOVAL_MS = SECOND_LOOK_MS + 200;

/** The same deadline, but so much earlier. */
export const leaving =
  (reserveMs: number, deadline: Deadline): Deadline =>
  () =>
    Math.max(0, deadline() - reserveMs);
