// The writer's side of a reorder: journal, write, move the flows.

import { attemptAsync } from "../host/attempt.ts";
import { shortId } from "../host/text.ts";
import { subjectOf } from "../verdict/removal.ts";
import type { Reorder } from "../verdict/reorder.ts";
import type { Env } from "./env.ts";
import { prepareFlush } from "./flows.ts";
import type { Outcome } from "./outcome.ts";
import { openRetries } from "./repeats.ts";
import { storedReorder } from "./stored.ts";

export async function reorder(env: Env, outcome: Outcome, reorders: Reorder[]): Promise<void> {
  const { store, dataplane } = env;
  const { isRetry, remember } = openRetries(env, ({ id, forwards, ahead }: Reorder) => [id, forwards, ahead]);
  const journal = (some: Reorder[]) =>
    store.journal(some.map((each) => ({ event: "reorder", ...storedReorder(each) })));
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
  if (!written.ok) throw new Error(written.why);
}

export async function restoreOrder(env: Env, outcome: Outcome, made: Reorder): Promise<void> {
  const written = await attemptAsync(() => env.dataplane.write.placeRules("restoreOrder", made.moves));
  if (!written.ok) throw new Error(`cannot put the rules of ${shortId(made.id ?? "")} ahead again: ${written.why}`);
  if (!written.value) return;
  env.store.journal([{ event: "undo", ...subjectOf(made), code: made.code, reason: `reversed this: ${made.reason}` }]);
  outcome.reordered.push(made);
  await prepareFlush(env, outcome, "all", made.forwards)();
}
