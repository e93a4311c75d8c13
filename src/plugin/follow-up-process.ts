// `ledger follow-up ENTRY`: the process that sweeps for plugin calls that ended with work undone. Each spool has at
// most one, which ends when the spool is empty.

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
import { budgetIn, needsRetry, openPluginEnv, type PluginEnv, unservedWarning } from "./env.ts";
import { isReporting, leadSweep } from "./lead.ts";

/** In multiples of a call's budget: how long one sweep may take, and for how long a request is retried. */
const SWEEP_BUDGETS = 4;
const REQUEST_BUDGETS = 12;
const POLL_MS = 100;
const FIRST_RETRY_MS = 250;

/** The call that starts this process passes the follow-up's lock as stdin. */
const STDIN = 0;

export async function runFollowUp(entryText: string, variables: Environment): Promise<number> {
  releaseJit();
  const entry = decode(z.looseObject({ name: nameSchema() }), entryText);
  const { settings } = parseSettings(entry);
  const { budget } = budgetIn(variables);
  // There is no stderr to fall back on.
  const journal = openJournal(settings.dataDir, "follow-up", () => undefined);
  const watchdog = exitTimer();
  /** Restarts the watchdog, and returns an environment with a new deadline. */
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
    // A call that added its request just before the lock was released has not started a follow-up of its own.
    lock = spool.requests().length > 0 ? spool.claimFollowUp() : undefined;
  }
  return 0;
}

async function serveUntilEmpty(spool: Spool, open: () => PluginEnv): Promise<void> {
  const { totalMs } = open().budget;
  const deadlineFor = memoized((_key: string) => deadlineIn(REQUEST_BUDGETS * totalMs));
  const isOverdue = ({ key }: SpooledRequest) => deadlineFor(key)() === 0;
  const tried = new Set<string>();
  let retryMs = FIRST_RETRY_MS;
  let untilRetry = deadlineIn(0);
  for (let requests = spool.requests(); requests.length > 0; requests = spool.requests()) {
    const env = open();
    // An overdue call counts as ended, because a call that was stopped by a signal would keep this process running
    // forever.
    const { abandoned = [], running = [] } = Object.groupBy(requests, (spooled) =>
      isOverdue(spooled) || spooled.isAbandoned() ? "abandoned" : "running",
    );
    // A running call with a request for the follow-up is late. The leader may then be stuck, so the waiting calls are served too.
    const servesWaiters =
      running.some(({ waits }) => !waits) && running.some(({ waits, isAnswered }) => waits && !isAnswered);
    const hasNewWork = servesWaiters || abandoned.some(({ key }) => !tried.has(key));
    if (hasNewWork || (abandoned.length > 0 && untilRetry() === 0)) {
      const withWaiters = servesWaiters ? spool : undefined;
      // In report mode the requests are dropped without a sweep.
      const finished = isReporting(env) ? abandoned : await sweepFor(env, abandoned, isOverdue, withWaiters);
      for (const spooled of finished) spooled.remove();
      for (const { key } of abandoned) tried.add(key);
      retryMs = hasNewWork ? FIRST_RETRY_MS : Math.min(2 * retryMs, totalMs);
      untilRetry = deadlineIn(retryMs);
    }
    await sleep(POLL_MS);
  }
}

/** Returns the requests that are done or given up. Failures are journalled only then, since every try repeats them. */
async function sweepFor(
  env: PluginEnv,
  abandoned: SpooledRequest[],
  isOverdue: (request: SpooledRequest) => boolean,
  spool?: Spool,
): Promise<SpooledRequest[]> {
  const swept = await attemptAsync(() => leadSweep(env, { abandoned: abandoned.map(({ request }) => request), spool }));
  const { problems, warnings } = env.failures;
  const finished = abandoned.flatMap((spooled) => {
    const answer = swept.ok ? swept.value(spooled.request) : [unservedWarning(spooled.request, swept.error.message)];
    const isRetried = [...problems, ...warnings, ...answer].some(needsRetry) && !isOverdue(spooled);
    return isRetried ? [] : { spooled, answer };
  });
  warnings.push(...finished.flatMap(({ answer }) => answer));
  if (finished.length > 0) journalFailures(env);
  return finished.map(({ spooled }) => spooled);
}
