// `ledger follow-up ENTRY`: the one process that finishes what plugin calls have left. It ends when the backlog is empty.

import { closeSync } from "node:fs";
import * as z from "zod/mini";
import type { Environment } from "../../cni/environment.ts";
import { decode, name } from "../../cni/schema.ts";
import { parseSettings } from "../../config/settings.ts";
import { releaseJit } from "../../host/bun.ts";
import { type Deadline, deadlineIn, sleep } from "../../host/clock.ts";
import { attemptAsync } from "../../host/failure.ts";
import { exitTimer } from "../../host/watchdog.ts";
import type { Backlog } from "../../store/backlog.ts";
import { openJournal } from "../../store/journal.ts";
import type { Queue, SweepRequest } from "../../store/queue.ts";
import { emptyOutcome, hasWorkLeft, recordTrouble } from "../../sweep/outcome.ts";
import { budgetIn, openPluginEnv, type PluginEnv } from "../env.ts";
import { unserved, WHOLE_NODE } from "../requests.ts";
import { isReporting, sweepForAll } from "../sweep.ts";

/** As multiples of a call's budget: how long one sweep may take, and for how long a request is tried. */
const SWEEP_BUDGETS = 4;
const REQUEST_BUDGETS = 12;
const POLL_MS = 100;
const FIRST_RETRY_MS = 250;

const STDIN = 0;

export async function runFollowUp(entryText: string, variables: Environment): Promise<number> {
  releaseJit();
  const entry = decode(z.looseObject({ name: name() }), entryText);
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
  const backlog = await env.store.openBacklog(env.view());
  for (let claim: number | undefined = STDIN; claim !== undefined; ) {
    await workOff(backlog, open);
    closeSync(claim);
    claim = backlog.keys().length > 0 ? backlog.claim() : undefined;
  }
  return 0;
}

interface Left {
  key: string;
  request: SweepRequest;
  patience: Deadline;
}

async function workOff(backlog: Backlog, open: () => PluginEnv): Promise<void> {
  const patienceFor = new Map<string, Deadline>();
  const tried = new Set<string>();
  let retryMs = FIRST_RETRY_MS;
  let retry = deadlineIn(0);
  for (let keys = backlog.keys(); keys.length > 0; keys = backlog.keys()) {
    const env = open();
    const left = keys.flatMap((key): Left[] => {
      const patience = patienceFor.get(key) ?? deadlineIn(REQUEST_BUDGETS * env.budget.totalMs);
      patienceFor.set(key, patience);
      // A call that is stopped never ends, and must not keep us for ever.
      const request = backlog.leftAt(key) ?? (patience() === 0 && WHOLE_NODE);
      return request ? [{ key, request, patience }] : [];
    });
    // A late call that still waits may have a leader that is stuck.
    const queue = left.length < keys.length ? await env.store.openQueue(env.view()) : undefined;
    const isNews = left.some(({ key }) => !tried.has(key)) || Boolean(queue?.waiters().length);
    if (isNews || (left.length > 0 && retry() === 0)) {
      for (const { key } of isReporting(env) ? left : await sweepFor(env, left, queue)) backlog.remove(key);
      for (const { key } of left) tried.add(key);
      retryMs = isNews ? FIRST_RETRY_MS : Math.min(2 * retryMs, env.budget.totalMs);
      retry = deadlineIn(retryMs);
    }
    await sleep(POLL_MS);
  }
}

/** Returns those that are done or given up. Trouble is journalled only then, since each try would repeat it. */
async function sweepFor(env: PluginEnv, left: Left[], queue?: Queue): Promise<Left[]> {
  const outcome = emptyOutcome();
  const swept = await attemptAsync(() =>
    sweepForAll(env, outcome, { left: left.map(({ request }) => request), queue }),
  );
  const ended = left.flatMap((each) => {
    const answer = swept.ok ? swept.value(each.request) : [unserved(each.request, swept.error.message)];
    const isOpen = hasWorkLeft({ ...outcome, warnings: [...outcome.warnings, ...answer] });
    return isOpen && each.patience() > 0 ? [] : { ...each, answer };
  });
  outcome.warnings.push(...ended.flatMap(({ answer }) => answer));
  if (ended.length > 0) recordTrouble(env.store, outcome);
  return ended;
}
