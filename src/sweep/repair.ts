// Restores the missing rules of live pods, one pod at a time, and checks that the rules are there afterwards.

import { deadlineIn } from "../host/clock.ts";
import { once } from "../host/collections.ts";
import { Failure } from "../host/failure.ts";
import { nameOf } from "../verdict/owners.ts";
import { subjectOf } from "../verdict/removal.ts";
import {
  attachmentKey,
  describeMissing,
  hasRecordChanged,
  type MissingRules,
  missingRulesIn,
} from "../verdict/repair.ts";
import { familiesLacking } from "../writers/port-writer.ts";
import { failureIn, type RuleReading } from "../writers/rules.ts";
import { apply, type LockedEnv, underLock } from "./apply.ts";
import type { Env } from "./env.ts";
import { asIptablesMode, findMissingRules, iptablesModeOfRuntime, REPAIR_SCOPE } from "./missing.ts";
import type { ChangeResult } from "./results.ts";
import { surveyNode } from "./survey.ts";
import { sweepRules } from "./sweep.ts";

interface Repair {
  missing: MissingRules;
  /** Why the repair failed. Undefined if it succeeded. */
  failure?: string;
}

/**
 * Repairs the attachments in `wanted` that still lack rules once the lock is taken. After `limitMs` it starts on no
 * further pod. `results` has the changes of the sweep that follows the repairs.
 */
export async function repair(
  env: Env,
  wanted: MissingRules[],
  limitMs = Number.POSITIVE_INFINITY,
): Promise<{ repairs: Repair[]; results: ChangeResult[] }> {
  if (wanted.length === 0) return { repairs: [], results: [] };
  return underLock(env, async (locked) => {
    const written = await rewriteEach(locked, new Set(wanted.map(attachmentKey)), limitMs);
    // A DEL marks its record before it reads the rules, and the repair writes the rules before this sweep reads the
    // record. So if a pod was deleted while portmap ran, either its DEL or this sweep removes the rules again.
    const ids = new Set(written.map(({ missing }) => missing.record.id));
    const { found, results } = await sweepRules(locked, {
      scope: REPAIR_SCOPE,
      thorough: false,
      withLeases: false,
      only: ({ id = "" }) => ids.has(id),
      policyOf: () => ({ mode: "enforce", collectAll: false }),
    });
    const repairs = verified(written, found.facts.evidence.rules);
    env.store.raiseTally("repaired", repairs.filter(({ failure }) => !failure).length);
    return { repairs, results };
  });
}

export const repairFailures = (repairs: Repair[]): Failure[] =>
  repairs.flatMap(({ missing, failure }) =>
    failure ? new Failure("write-failed", `cannot repair ${nameOf(missing.judgement.owner)}: ${failure}`) : [],
  );

async function rewriteEach(env: LockedEnv, keys: Set<string>, limitMs: number): Promise<Repair[]> {
  const found = await surveyNode(env, REPAIR_SCOPE.depth);
  const due = (await findMissingRules(env, found)).filter((each) => !each.blockedBy && keys.has(attachmentKey(each)));
  const runtimeMode = once(() => iptablesModeOfRuntime(env, found));
  const timeLeft = deadlineIn(limitMs);
  const repairs: Repair[] = [];
  // Oldest first, so that if two pods share a port, the same pod gets it as before.
  for (const missing of due.toSorted((a, b) => a.record.uptime - b.record.uptime)) {
    const { record, groups, judgement } = missing;
    if (timeLeft() === 0) break;
    const mode = asIptablesMode(record.firewall?.backend ?? groups[0]?.backend) ?? (await runtimeMode());
    // Skip a pod that has had a DEL or another ADD since the survey.
    if (hasRecordChanged(record, env.store.readRecord(record))) continue;
    const cachedConflists = judgement.owner.cached.flatMap(({ conflist }) => conflist ?? []);
    const steps = { rewriteRules: [{ ...missing, mode, cachedConflists }] };
    const [result] = await apply(env, [
      { kind: "repair", ...subjectOf(record), reason: describeMissing(missing), steps },
    ]);
    repairs.push({ missing, failure: result?.failure?.message });
  }
  return repairs;
}

/**
 * Marks a repair as failed unless `rules`, which were read after it, show its rules. The firewall plugin's rules are
 * not read again, because its exit status is trusted.
 */
function verified(repairs: Repair[], rules: RuleReading): Repair[] {
  const attachments = repairs.map(({ missing }) => ({ ...missing, unforwarded: [] }));
  const stillMissing = new Map(missingRulesIn(rules, attachments).map((each) => [each.record, each]));
  return repairs.map(({ missing, failure }) => {
    const lacking = stillMissing.get(missing.record);
    const unwritten = lacking && `portmap did not write ${describeMissing(lacking)}`;
    return { missing, failure: failure ?? failureIn(rules, familiesLacking(missing))?.why ?? unwritten };
  });
}
