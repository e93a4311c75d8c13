// `ledger follow-up ENTRY`: the one process that finishes what plugin calls have left. It ends when the spool is empty.

import { closeSync } from "node:fs";
import * as z from "zod/mini";
import { nameSchema } from "../cni/names.ts";
import type { Environment } from "../cni/protocol.ts";
import { parseSettings } from "../cni/settings.ts";
import { releaseJit } from "../host/bun.ts";
import { deadlineIn, sleep } from "../host/clock.ts";
import { memoized } from "../host/collections.ts";
import { attemptAsync } from "../host/failure.ts";
import { decode } from "../host/schema.ts";
import { exitTimer } from "../host/watchdog.ts";
import { openJournal } from "../store/journal.ts";
import type { Spool, SpooledRequest } from "../store/spool.ts";
import { journalFailures } from "../sweep/results.ts";
import { budgetIn, needsRetry, openPluginEnv, type PluginEnv, unserved } from "./env.ts";
import { isReporting, leadSweep } from "./lead.ts";

/** As multiples of a call's budget: how long one sweep may take, and for how long a request is tried. */
const SWEEP_BUDGETS = 4;
const REQUEST_BUDGETS = 12;
const POLL_MS = 100;
const FIRST_RETRY_MS = 250;

const STDIN = 0;

export async function runFollowUp(entryText: string, variables: Environment): Promise<number> {
  releaseJit();
  const entry = decode(z.looseObject({ name: nameSchema() }), entryText);
  const { settings } = parseSettings(entry);
  const { budget } = budgetIn(variables);
  // There is no stderr to fall back on.
  const journal = openJournal(settings.dataDir, "follow-up", () => undefined);
  const watchdog = exitTimer();
  function open(): PluginEnv {
    watchdog((SWEEP_BUDGETS + 1) * budget.totalMs);
    return openPluginEnv(
      { network: entry.name, settings, variables, budget },
      journal,
      deadlineIn(SWEEP_BUDGETS * budget.totalMs),
    );
  }

  const env = open();
  const spool = await env.store.openSpool(env.spoolKey());
  for (let lock: number | undefined = STDIN; lock !== undefined; ) {
    await serveUntilEmpty(spool, open);
    closeSync(lock);
    lock = spool.requests().length > 0 ? spool.claimFollowUp() : undefined;
  }
  return 0;
}

async function serveUntilEmpty(spool: Spool, open: () => PluginEnv): Promise<void> {
  const { totalMs } = open().budget;
  const patienceFor = memoized((_key: string) => deadlineIn(REQUEST_BUDGETS * totalMs));
  const isOverdue = ({ key }: SpooledRequest) => patienceFor(key)() === 0;
  const tried = new Set<string>();
  let retryMs = FIRST_RETRY_MS;
  let retry = deadlineIn(0);
  for (let requests = spool.requests(); requests.length > 0; requests = spool.requests()) {
    const env = open();
    // A call that was stopped never ends, and must not keep this process running for ever.
    const { left = [], running = [] } = Object.groupBy(requests, (each) =>
      isOverdue(each) || !each.isCallAlive() ? "left" : "running",
    );
    // While a call is late the leader may be stuck, so the follow-up serves the waiting calls too.
    const servesWaiters =
      running.some(({ wantsAnswer }) => !wantsAnswer) && running.some(({ wantsAnswer }) => wantsAnswer);
    const hasNewWork = servesWaiters || left.some(({ key }) => !tried.has(key));
    if (hasNewWork || (left.length > 0 && retry() === 0)) {
      const ended = isReporting(env) ? left : await sweepFor(env, left, isOverdue, servesWaiters ? spool : undefined);
      for (const each of ended) each.remove();
      for (const { key } of left) tried.add(key);
      retryMs = hasNewWork ? FIRST_RETRY_MS : Math.min(2 * retryMs, totalMs);
      retry = deadlineIn(retryMs);
    }
    await sleep(POLL_MS);
  }
}

/** Returns the requests that are done or given up. Failures are journalled only then, because each try repeats them. */
async function sweepFor(
  env: PluginEnv,
  left: SpooledRequest[],
  isOverdue: (request: SpooledRequest) => boolean,
  spool?: Spool,
): Promise<SpooledRequest[]> {
  const swept = await attemptAsync(() => leadSweep(env, { left: left.map(({ request }) => request), spool }));
  const { problems, warnings } = env.failures;
  const ended = left.flatMap((each) => {
    const answer = swept.ok ? swept.value(each.request) : [unserved(each.request, swept.error.message)];
    return [problems, warnings, answer].flat().some(needsRetry) && !isOverdue(each) ? [] : { each, answer };
  });
  warnings.push(...ended.flatMap(({ answer }) => answer));
  if (ended.length > 0) journalFailures(env);
  return ended.map(({ each }) => each);
}
