// read rules -> read ledger -> gather evidence -> judge -> plan -> journal -> apply -> flush UDP conntrack -> look again

import type { Mode } from "../config/settings.ts";
import { attemptAsync } from "../host/attempt.ts";
import type { Removal } from "../store/formats.ts";
import { plan } from "../verdict/plan.ts";
import type { Node } from "./node.ts";
import { emptyOutcome, type Outcome, subjectOf } from "./outcome.ts";
import { lookAgain, restsOnEvidence } from "./put-back.ts";
import { type Inquiry, type Survey, survey } from "./survey.ts";

const MOST_ROUNDS = 3;

export interface Policy {
  mode: Mode;
  collectAll: boolean;
}

export interface SweepOptions extends Inquiry {
  policyOf(network?: string): Policy;
  /** How many owners one sweep takes on, so that a call with a deadline gets somewhere. */
  mostRemovals?: number;
  /** Changes nothing at all. */
  dryRun?: boolean;
  /** Why no further removal may begin, such as a lost lease. It never stops a second look. */
  halted?(): string | undefined;
}

export interface Sweep extends Outcome {
  /** The node as it was found. */
  survey: Survey;
}

export async function sweep(node: Node, options: SweepOptions): Promise<Sweep> {
  const outcome = emptyOutcome();
  if (!options.dryRun) {
    const unended = await attemptAsync(node.unendedRemovals);
    if (unended.ok) await lookAgain(node, unended.value, options, outcome);
    else outcome.problems.push(`cannot read the pending removals: ${unended.why}`);
  }

  const first = await survey(node, options);
  outcome.problems.push(...first.rules.failures.map(({ why }) => why), ...first.problems);
  // A batch fails when portmap or another sweep got there first. Then the plan is out of date: read and plan again.
  for (let round = 1, current = first; ; round++, current = await survey(node, options)) {
    const planned = plan(current.judgements, current.rules.tables, (network) => options.policyOf(network).collectAll);
    const isDue = ({ network }: Removal) => !options.dryRun && options.policyOf(network).mode === "enforce";
    const due = planned.filter(isDue).sort(ownDelFirst).slice(0, options.mostRemovals);
    outcome.withheld = planned.filter((removal) => !isDue(removal));

    const halted = due.length > 0 && options.halted?.();
    const isLastRound = round === MOST_ROUNDS;
    if (halted) outcome.failed = due.map((removal) => ({ removal, why: outcome.failed[0]?.why ?? halted }));
    // A table that cannot be read this round does not show that last round's failures are mended.
    else if (due.length > 0 || current.rules.failures.length === 0) {
      outcome.failed = await carryOut(node, due, { ...options, isolate: isLastRound }, outcome);
    }
    if (halted || isLastRound || outcome.failed.length === 0) return { ...outcome, survey: first };
  }
}

const ownDelFirst = (a: Removal, b: Removal) => Number(b.cause === "del") - Number(a.cause === "del");

/** Applies removals, and returns those that failed. */
export async function carryOut(
  node: Node,
  removals: Removal[],
  options: Inquiry & { isolate: boolean },
  outcome: Outcome,
): Promise<Outcome["failed"]> {
  if (removals.length === 0) return [];
  const reviewable = removals.filter(restsOnEvidence);
  const batch = await node.beginBatch(reviewable);
  node.journal(removals.map((removal) => ({ event: "remove", batch, ...removal })));

  const failures = await apply(node, removals, options.isolate);
  const failed = [...failures].map(([removal, why]) => ({ removal, why }));
  node.journal(
    failed.map(({ removal, why }) => ({ event: "remove-failed", batch, ...subjectOf(removal), reason: why })),
  );
  outcome.removed = [...outcome.removed, ...removals.filter((removal) => !failures.has(removal))];

  const flushed = await attemptAsync(() => node.flushFlowsTo(removals.flatMap(({ forwards }) => forwards)));
  if (!flushed.ok) outcome.warnings.push(`UDP flows may stay pinned to a removed target: ${flushed.why}`);

  // Failed ones too: one family may have gone through, and a program that timed out may have finished.
  if (await lookAgain(node, reviewable, options, outcome)) await node.endBatch(batch);
  return failed;
}

async function apply(node: Node, removals: Removal[], isolate: boolean): Promise<Map<Removal, string>> {
  const failures = new Map<Removal, string>();
  const cut = await attemptAsync(() =>
    node.removeRules(
      removals.flatMap(({ cuts }) => cuts),
      isolate,
    ),
  );
  for (const removal of removals) {
    const why = cut.ok ? removal.cuts.map((each) => cut.value.get(each)).find(Boolean) : cut.why;
    if (why) failures.set(removal, why);
  }
  // Last, so that an address is never handed out while a rule still leads to it.
  const leasing = removals.filter((removal) => removal.leases.length > 0 && !failures.has(removal));
  const released = await attemptAsync(() => node.releaseLeases(leasing.flatMap(({ leases }) => leases)));
  if (!released.ok) for (const removal of leasing) failures.set(removal, released.why);
  return failures;
}
