import type { ListScope } from "../firewall/rules.ts";
import { attemptAsync } from "../host/attempt.ts";
import { deadlineIn, readMoment, sleep } from "../host/clock.ts";
import type { Journal } from "../store/journal.ts";
import { type Store, secondsSinceSweep } from "../store/store.ts";
import type { Env } from "../sweep/env.ts";
import { emptyOutcome, problemsOf } from "../sweep/outcome.ts";
import type { Exporter, RoundReport } from "./exporters/exporter.ts";
import { type RoundOptions, runRound } from "./round.ts";

const JITTER = 0.1;
const WHOLE_TABLE_SECONDS = 3600;

export interface Watch extends RoundOptions {
  /** Afresh for each round, because the conflist and its settings change under us. */
  open(): Env;
  /** Where a round that cannot even begin is counted. */
  store: Store;
  exporters: Exporter[];
}

export async function watchUntil(stopped: AbortSignal, intervalMs: number, watch: Watch): Promise<void> {
  let nextWholeTable = deadlineIn(0);
  for (let isFirst = true; !stopped.aborted; isFirst = false) {
    const depth = nextWholeTable() === 0 ? "table" : "entries";
    if (depth === "table") nextWholeTable = deadlineIn(WHOLE_TABLE_SECONDS * 1000);
    await reportedRound(watch, isFirst, depth);
    await sleep(intervalMs * (1 + JITTER * (2 * Math.random() - 1)), stopped);
  }
}

/** A timer starts a new process each time, so there the data directory remembers when the whole table was last listed. */
export function watchOnce(watch: Watch): Promise<RoundReport> {
  const isDue = secondsSinceSweep(watch.store, "whole", readMoment()) > WHOLE_TABLE_SECONDS;
  return reportedRound(watch, true, isDue ? "table" : "entries");
}

async function reportedRound(watch: Watch, isFirst: boolean, depth: ListScope["depth"]): Promise<RoundReport> {
  const report: RoundReport = { store: watch.store, outcome: emptyOutcome() };
  const ran = await attemptAsync(async () => {
    const env = watch.open();
    const journal: Journal = (events) => {
      env.store.journal(events);
      for (const exporter of watch.exporters) exporter.changed?.(events);
    };
    report.store = env.store;
    report.snapshot = await runRound(
      { ...env, store: { ...env.store, journal } },
      { ...watch, isFirst, depth },
      report.outcome,
    );
  });
  if (!ran.ok) report.outcome.problems.push({ code: "cut-short", reason: ran.why });
  if (!watch.dryRun) report.store.raiseTally("errors", problemsOf(report.outcome).length);
  for (const exporter of watch.exporters) exporter.roundEnded(report);
  return report;
}
