// A sweep of the real node, with all that surrounds it: the lock, the bookkeeping and the counters.

import type { Reach } from "../firewall/rules.ts";
import { attempt } from "../host/attempt.ts";
import { readVantage } from "../host/clock.ts";
import { describeRuntime } from "../runtimes/sandbox.ts";
import type { Removal } from "../store/formats.ts";
import { type Lock, withLock } from "../store/lock.ts";
import { reported, sweepStamps } from "../store/notes.ts";
import { raiseTally } from "../store/tally.ts";
import { prune, setAsideCorruptRecords, storeAdoptions } from "./housekeeping.ts";
import { openNode, type Surroundings } from "./real-node.ts";
import { type Sweep, type SweepOptions, sweep } from "./sweep.ts";

/** A removal does not begin unless this much time is left for its second look. */
const SECOND_LOOK_MS = 700;

export interface ReconcileOptions extends Omit<SweepOptions, "halted" | "graceSeconds"> {
  reach: Reach;
  /** Narrows the sweep while others keep the lock busy: one more would only lengthen the queue. */
  whenCrowded?: SweepOptions["only"];
  /** A removal that portmap was about to make anyway, and that is not counted. */
  isRoutine?(removal: Removal): boolean;
}

export async function reconcile(surroundings: Surroundings, options: ReconcileOptions): Promise<Sweep> {
  const { settings, programs, caller } = surroundings;
  const node = openNode(surroundings, options.reach);
  const base = { ...options, graceSeconds: settings.graceSeconds };
  if (options.dryRun) return withRuntimeFailures(await sweep(node, base));

  return withLock(settings.dataDir, caller, async (lock) => {
    const started = performance.now();
    const only = options.only ?? (lock.isBusy ? options.whenCrowded : undefined);
    const halted = () => haltedBy(lock, programs.deadline());
    const result = withRuntimeFailures(await sweep(node, { ...base, only, halted }));
    if (lock.trouble) result.warnings.push(lock.trouble);

    const kept = attempt(() =>
      keepBooks(surroundings, result, { ...options, only }, (performance.now() - started) / 1000),
    );
    if (!kept.ok) result.warnings.push(`cannot update the ledger: ${kept.why}`);
    const rescued = result.removed.filter((removal) => !options.isRoutine?.(removal));
    raiseTally(settings.dataDir, "removed", rescued.length - Math.min(rescued.length, result.putBack.length));
    return result;
  });
}

function haltedBy(lock: Lock, millisecondsLeft: number): string | undefined {
  if (lock.lost()) return "another process took over the lock";
  return millisecondsLeft < SECOND_LOOK_MS ? "time ran out; the next sweep will try again" : undefined;
}

/** A runtime that failed is a problem only if that left something unsettled. */
function withRuntimeFailures(result: Sweep): Sweep {
  const { evidence, judgements } = result.survey;
  const failures = evidence.runtimes.flatMap((answer) =>
    answer.outcome === "failed" ? `${describeRuntime(answer)} could not be asked: ${answer.why}` : [],
  );
  const wasNeeded = judgements.some(
    ({ verdict, owner }) => verdict === "unsure" && owner.stake === "rules" && !owner.obstacle,
  );
  (wasNeeded ? result.problems : result.warnings).push(...failures);
  return result;
}

function keepBooks(
  { settings, journal, caller }: Surroundings,
  result: Sweep,
  options: ReconcileOptions,
  seconds: number,
) {
  const { dataDir } = settings;
  const isComplete = !options.only && result.survey.rules.failures.length + result.survey.problems.length === 0;

  const keyOf = ({ network, id, addresses }: Removal) => `${network} ${id} ${addresses.join()}`;
  const known = new Set(reported.read(dataDir, caller)?.removals);
  const withheld = result.withheld.filter((removal) => !options.isRoutine?.(removal));
  const news = withheld.filter((removal) => !known.has(keyOf(removal)));
  journal(news.map((removal) => ({ event: "would-remove", ...removal })));
  if (news.length > 0 || (isComplete && known.size > withheld.length)) {
    reported.write(dataDir, caller, { removals: [...(isComplete ? [] : known), ...withheld.map(keyOf)] });
  }

  result.warnings.push(...setAsideCorruptRecords(dataDir, result.survey));
  storeAdoptions(dataDir, result.survey, journal);
  if (!isComplete) return;
  prune(dataDir, result);
  if (result.failed.length + result.problems.length > 0) return;
  const stamp = { ...readVantage(), time: new Date().toISOString(), seconds };
  const kinds = [
    "any",
    ...(caller === "command" ? ["node"] : []),
    ...(options.reach.depth === "table" ? ["whole"] : []),
  ];
  for (const kind of kinds) sweepStamps.write(dataDir, kind, stamp);
}
