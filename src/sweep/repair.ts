// Brings back the missing rules of live pods, one pod at a time, and checks that they are there.

import { deadlineIn } from "../host/clock.ts";
import { once } from "../host/collections.ts";
import { nameOf } from "../verdict/owners.ts";
import {
  attachmentKey,
  describeMissing,
  familiesLacking,
  isOutdated,
  type MissingRules,
  missingRulesIn,
} from "../verdict/repair.ts";
import { failureIn } from "../writers/rules.ts";
import type { Env } from "./env.ts";
import { surveyNode } from "./gather.ts";
import { asIptablesMode, iptablesModeOfRuntime } from "./iptables-mode.ts";
import { findMissingRules, SCOPE } from "./missing.ts";
import { absorb, emptyOutcome, type Outcome, type Trouble } from "./outcome.ts";
import { sweepThrough } from "./sweep.ts";
import { withWriter } from "./writer.ts";

export interface Repair {
  missing: MissingRules;
  /** Why it is not mended. */
  failure?: string;
}

/** Mends those of `wanted` that still may be mended once the lock is ours. After `turnMs` it begins no further pod. */
export async function repair(
  env: Env,
  wanted: MissingRules[],
  outcome: Outcome,
  turnMs = Number.POSITIVE_INFINITY,
): Promise<Repair[]> {
  const keys = new Set(wanted.map(attachmentKey));
  if (keys.size === 0) return [];

  // A sweep forgets what earlier ones withheld or failed at, so the one below gets an outcome of its own.
  const own = emptyOutcome();
  return withWriter(env, own, async (writer) => {
    const found = await surveyNode(env, SCOPE.depth);
    const due = (await findMissingRules(env, found)).filter((each) => !each.blockedBy && keys.has(attachmentKey(each)));
    const runtimeMode = once(() => iptablesModeOfRuntime(env, found));
    const turn = deadlineIn(turnMs);
    const repairs: Repair[] = [];
    // Oldest first, so that of two pods on one port the same one wins as before.
    for (const missing of due.toSorted((a, b) => a.record.uptime - b.record.uptime)) {
      const { record, groups } = missing;
      if (turn() === 0) break;
      const mode = asIptablesMode(record.firewall?.backend ?? groups[0]?.backend) ?? (await runtimeMode());
      if (isOutdated(record, env.store.readRecord(record))) continue;
      const written = await writer.rewrite(missing, mode);
      repairs.push({ missing, failure: written.ok ? undefined : written.error.message });
    }

    // A DEL notes itself before it reads the rules, and we write the rules before we read its note. So if a pod has
    // left while portmap ran, either its DEL or this sweep takes the rules away again.
    const ids = new Set(repairs.map(({ missing }) => missing.record.id));
    const after = await sweepThrough(
      writer,
      env,
      {
        scope: SCOPE,
        thorough: false,
        withLeases: false,
        only: ({ id = "" }) => ids.has(id),
        policyOf: () => ({ mode: "enforce", collectAll: false }),
      },
      own,
    );
    const { rules } = after.facts.evidence;
    const left = new Map(
      missingRulesIn(
        rules,
        // The firewall plugin has answered for its own.
        repairs.map(({ missing }) => ({ ...missing, unforwarded: [] })),
      ).map((each) => [each.record, each]),
    );
    const results = repairs.map(({ missing, failure }) => {
      const lacking = left.get(missing.record);
      return {
        missing,
        failure:
          failure ??
          failureIn(rules, familiesLacking(missing))?.why ??
          (lacking && `portmap did not write ${describeMissing(lacking)}`),
      };
    });
    env.store.raiseTally("repaired", results.filter(({ failure }) => !failure).length);
    return results;
  }).finally(() => absorb(outcome, own));
}

export const repairFailures = (repairs: Repair[]): Trouble[] =>
  repairs.flatMap(({ missing, failure }) =>
    failure ? { code: "write-failed", reason: `cannot repair ${nameOf(missing.judgement.owner)}: ${failure}` } : [],
  );
