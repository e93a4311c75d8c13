// The door's side of a reorder: journal, write, move the flows.

import { attemptAsync } from "../host/attempt.ts";
import { shortId } from "../host/text.ts";
import { subjectOf } from "../verdict/owners.ts";
import type { Reorder } from "../verdict/reorder.ts";
import type { Env } from "./env.ts";
import { prepareFlush } from "./flows.ts";
import type { Outcome } from "./outcome.ts";
import { openRetries } from "./repeats.ts";

/** Returns why it could not. */
export async function reorder(env: Env, outcome: Outcome, reorders: Reorder[]): Promise<string | undefined> {
  const { store, dataplane } = env;
  const { isRetry, remember } = openRetries(env, ({ id, forwards, ahead }: Reorder) => [id, forwards, ahead]);
  const journal = (some: Reorder[]) => store.journal(some.map((each) => ({ event: "reorder", ...each })));
  const fresh = reorders.filter((each) => !isRetry(each));
  journal(fresh);
  const flush = prepareFlush(
    env,
    outcome,
    "forwarded",
    reorders.flatMap(({ forwards }) => forwards),
  );

  const written = await attemptAsync(() =>
    dataplane.write.placeRules(
      "reorder",
      reorders.flatMap(({ moves }) => moves),
    ),
  );
  if (written.ok) {
    journal(reorders.filter(isRetry));
    remember(reorders, []);
    outcome.reordered.push(...reorders);
    store.raiseTally("reordered", reorders.length);
  } else {
    store.journal(
      fresh.map((each) => ({ event: "reorder-failed", ...subjectOf(each), code: "write-failed", reason: written.why })),
    );
    remember([], reorders);
  }
  // Also after a failure, since one family may have gone through.
  await flush();
  return written.ok ? undefined : written.why;
}

export async function restoreOrder(env: Env, outcome: Outcome, made: Reorder): Promise<void> {
  const written = await attemptAsync(() => env.dataplane.write.placeRules("restoreOrder", made.moves));
  if (!written.ok) {
    const reason = `cannot put the rules of ${shortId(made.id ?? "")} ahead again: ${written.why}`;
    return void outcome.problems.push({ code: "write-failed", reason });
  }
  if (!written.value) return;
  env.store.journal([{ event: "undo", ...subjectOf(made), code: made.code, reason: `reversed this: ${made.reason}` }]);
  outcome.reordered.push(made);
  await prepareFlush(env, outcome, "all", made.forwards)();
}
