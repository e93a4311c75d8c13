// A flush is noted in `pending/` until it has ended, so that a later sweep finishes one that was cut short.

import { type Forward, hasStickyFlows } from "../cni/ports.ts";
import { isFromElsewhere } from "../host/boot-stamp.ts";
import { attempt, attemptAsync, type Result, succeeded } from "../host/failure.ts";
import { uniqueSuffix } from "../host/files.ts";
import type { Flush } from "../netfilter/conntrack.ts";
import type { Env } from "./env.ts";
import type { Outcome } from "./outcome.ts";

const CONSEQUENCES = { forwarded: "stay pinned to a removed target", all: "miss the restored rules" };

/** Notes the flush of these rules' flows, and returns the function that makes it. */
export function prepareFlush(
  env: Env,
  outcome: Outcome,
  which: Flush["which"],
  all: Forward[],
): () => Promise<Result<void>> {
  const key = uniqueSuffix();
  const forwards = all.filter(hasStickyFlows);
  if (forwards.length === 0) return async () => succeeded(undefined);
  // A full disk must not stop a rescue.
  attempt(() => env.store.pending.write(key, { ...env.dataplane.now(), which, forwards }));
  return () => flush(env, outcome, key, { which, forwards });
}

/** Makes the flushes that were noted under these keys. */
export async function finishFlushes(env: Env, outcome: Outcome, keys: string[]): Promise<void> {
  const now = env.dataplane.now();
  for (const key of keys) {
    const note = env.store.pending.read(key);
    if (note?.which && note.forwards && note.boot === now.boot && !isFromElsewhere(note, now))
      await flush(env, outcome, key, { which: note.which, forwards: note.forwards });
  }
}

async function flush({ store, dataplane }: Env, outcome: Outcome, key: string, due: Flush): Promise<Result<void>> {
  const flushed = await attemptAsync(() => dataplane.write.flushFlows(due));
  if (flushed.ok) attempt(() => store.pending.remove(key));
  else
    outcome.warnings.push({
      code: "flows-not-moved",
      reason: `flows may ${CONSEQUENCES[due.which]} until the next sweep: ${flushed.error.message}`,
      mayMend: true,
    });
  return flushed;
}
