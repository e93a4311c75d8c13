// read rules -> gather evidence -> judge -> plan -> journal -> remove -> move UDP flows -> look again

import type { ListScope } from "../firewall/rules.ts";
import { attempt } from "../host/attempt.ts";
import { failedRuntimes } from "../verdict/evidence.ts";
import { type Inquiry, readFailures, type Survey } from "../verdict/inquiry.ts";
import { plan, type Removal } from "../verdict/plan.ts";
import { type Door, withDoor } from "./door.ts";
import type { Env } from "./env.ts";
import { survey } from "./gather.ts";
import { keepBooks } from "./housekeeping.ts";
import type { Outcome } from "./outcome.ts";
import type { Policy } from "./policy.ts";
import { lookAgain, removeAndLookAgain, unendedRemovals } from "./second-look.ts";

const MOST_ROUNDS = 3;

export interface SweepOptions extends Inquiry {
  scope: ListScope;
  policyOf(network?: string): Policy;
  /** Narrows the sweep while others keep the lock busy: one more would only lengthen the queue. */
  whenCrowded?: Inquiry["only"];
  /** How many owners one sweep takes on, so that a call with a deadline gets somewhere. */
  mostRemovals?: number;
  /** Changes nothing at all. */
  dryRun?: boolean;
}

/** Returns the node as it was found. What was done is added to `outcome`. */
export async function sweep(env: Env, options: SweepOptions, outcome: Outcome): Promise<Survey> {
  if (options.dryRun) {
    const found = await survey(env, options.scope, options);
    outcome.withheld = plan(found, (network) => options.policyOf(network).collectAll);
    noteFailures(found, outcome);
    return found;
  }
  return withDoor(env, outcome, async (door) => {
    const started = performance.now();
    const narrowed = { ...options, only: options.only ?? (door.isCrowded ? options.whenCrowded : undefined) };
    const found = await sweepThrough(door, env, narrowed, outcome);
    const kept = attempt(() =>
      keepBooks(env, found, outcome, { ...narrowed, seconds: (performance.now() - started) / 1000 }),
    );
    if (!kept.ok) outcome.warnings.push({ code: "store-failed", reason: `cannot update the ledger: ${kept.why}` });
    return found;
  });
}

/** The sweep itself, for a caller that has the door open already. */
export async function sweepThrough(door: Door, env: Env, options: SweepOptions, outcome: Outcome): Promise<Survey> {
  const unended = attempt(() => unendedRemovals(env));
  if (unended.ok) await lookAgain(door, env, unended.value, options.calls);
  else outcome.problems.push({ code: "source-failed", reason: `cannot read the pending removals: ${unended.why}` });

  const first = await survey(env, options.scope, options);
  noteFailures(first, outcome);
  // A batch fails when portmap or another sweep got there first. Then the plan is out of date: read and plan again.
  for (let round = 1, found = first; ; round++, found = await survey(env, options.scope, options)) {
    const planned = plan(found, (network) => options.policyOf(network).collectAll);
    const isDue = ({ network }: Removal) => options.policyOf(network).mode === "enforce";
    const due = planned.filter(isDue).sort(ownDelFirst).slice(0, options.mostRemovals);
    outcome.withheld = planned.filter((removal) => !isDue(removal));

    const closed = due.length > 0 && door.closedBy();
    const isLastRound = round === MOST_ROUNDS;
    if (closed) outcome.failed = due.map((removal) => ({ removal, trouble: outcome.failed[0]?.trouble ?? closed }));
    else if (due.length > 0) outcome.failed = await removeAndLookAgain(door, env, due, found, isLastRound);
    // A table that cannot be read this round does not show that last round's failures are mended.
    else if (found.facts.evidence.rules.failures.length === 0) outcome.failed = [];
    if (closed || isLastRound || outcome.failed.length === 0) return first;
  }
}

const ownDelFirst = (a: Removal, b: Removal) => Number(b.cause === "del") - Number(a.cause === "del");

/** A runtime that failed is a problem only if that left something unsettled. */
function noteFailures(found: Survey, outcome: Outcome): void {
  outcome.problems.push(...readFailures(found));
  const wasNeeded = found.judgements.some(
    ({ verdict, owner, obstacle }) => verdict === "unsure" && owner.removable === "rules" && !obstacle,
  );
  (wasNeeded ? outcome.problems : outcome.warnings).push(...failedRuntimes(found.facts.evidence));
}
