// The writer's side of a reorder: journal, write, move the flows.

import { attemptAsync, type Result } from "../host/failure.ts";
import { shortId } from "../host/text.ts";
import { subjectOf } from "../verdict/removal.ts";
import type { Reorder } from "../verdict/reorder.ts";
import type { Env } from "./env.ts";
import { prepareFlush } from "./flows.ts";
import type { Outcome } from "./outcome.ts";
import { journalAndAttempt } from "./repeats.ts";
import { storedReorder } from "./stored.ts";

export async function reorder(env: Env, outcome: Outcome, reorders: Reorder[]): Promise<Result<void>> {
  const entries = reorders.map((each) => ({ event: "reorder" as const, ...storedReorder(each) }));
  const forwards = reorders.flatMap((each) => each.forwards);
  const moves = reorders.flatMap((each) => each.moves);
  const flush = prepareFlush(env, outcome, "forwarded", forwards);
  const written = await journalAndAttempt(env, entries, () => env.dataplane.write.placeRules("reorder", moves));
  if (written.ok) {
    outcome.reordered.push(...reorders);
    env.store.raiseTally("reordered", reorders.length);
  }
  // Also after a failure, since one family may have gone through.
  await flush();
  return written;
}

export async function restoreOrder(env: Env, outcome: Outcome, made: Reorder): Promise<void> {
  const written = await attemptAsync(() => env.dataplane.write.placeRules("restoreOrder", made.moves));
  if (!written.ok)
    throw new Error(`cannot put the rules of ${shortId(made.id ?? "")} ahead again: ${written.error.message}`);
  if (!written.value) return;
  env.store.journal([{ event: "undo", ...subjectOf(made), code: made.code, reason: `reversed this: ${made.reason}` }]);
  outcome.reordered.push(made);
  await prepareFlush(env, outcome, "all", made.forwards)();
}
