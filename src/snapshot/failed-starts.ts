// Finds the sandboxes that a runtime gave up straight after their ADD. CRI-O does so when a dead pod's element has one
// of the sandbox's ports, and it tells no plugin which ports those are.

import type { Env } from "../sweep/env.ts";
import type { Survey } from "../verdict/survey.ts";

/** The kubelet tries a failed sandbox again every few seconds. */
const RECENT_MS = 120_000;
/** Even a pod whose container ends at once keeps its sandbox for longer than this. */
const FAILED_START_MS = 3000;

export function findFailedStarts({ store }: Env, { facts, judgements }: Survey): string[] {
  const since = Date.parse(facts.now.time) - RECENT_MS;
  const calls = store
    .readJournal({ where: ({ event }) => event === "add" || event === "del", segments: 2 })
    .filter(({ time }) => Date.parse(time) > since);
  return [...Map.groupBy(calls, ({ id }) => id)].flatMap(([id, [first, next]]) => {
    if (!id || first?.event !== "add") return [];
    // CRI-O sends no DEL to a drop-in.
    const isGivenUp = next
      ? Date.parse(next.time) - Date.parse(first.time) < FAILED_START_MS
      : judgements.some(({ owner, verdict }) => owner.id === id && verdict === "stale");
    return isGivenUp ? id : [];
  });
}
