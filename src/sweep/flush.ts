// UDP and SCTP flows keep their old target after a rule has changed, so they are flushed from conntrack. A flush is
// noted in `pending/` until it is done, so that a later sweep can finish it.

import { type Forward, hasStickyFlows } from "../cni/ports.ts";
import { isFromHere } from "../host/boot-stamp.ts";
import { attempt, attemptAsync } from "../host/failure.ts";
import { uniqueSuffix } from "../host/files.ts";
import type { Flush } from "../netfilter/conntrack.ts";
import type { Env } from "./env.ts";

const CONSEQUENCES = { forwarded: "stay pinned to a removed target", all: "miss the restored rules" };

/** Notes the flush in `pending/`, and returns the function that runs it. TCP forwards are skipped. */
export function prepareFlush(env: Env, which: Flush["which"], changed: Forward[]): () => Promise<void> {
  const key = uniqueSuffix();
  const forwards = changed.filter(hasStickyFlows);
  if (forwards.length === 0) return async () => undefined;
  // A full disk must not stop the change, so the flush runs even without its note.
  attempt(() => env.store.pending.write(key, { ...env.dataplane.now(), which, forwards }));
  return () => flush(env, key, { which, forwards });
}

/** Runs the flushes that earlier runs noted under these keys. */
export async function finishFlushes(env: Env, keys: string[]): Promise<void> {
  const now = env.dataplane.now();
  for (const key of keys) {
    const note = env.store.pending.read(key);
    if (note?.which && note.forwards && isFromHere(note, now))
      await flush(env, key, { which: note.which, forwards: note.forwards });
  }
}

async function flush({ store, dataplane, failures }: Env, key: string, due: Flush): Promise<void> {
  const flushed = await attemptAsync(() => dataplane.flushFlows(due));
  if (flushed.ok) return void attempt(() => store.pending.remove(key));
  const message = `flows may ${CONSEQUENCES[due.which]} until the next sweep: ${flushed.error.message}`;
  failures.warn("flows-not-moved", message, { retry: true });
}
