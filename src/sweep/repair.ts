// Brings back the missing rules of live pods, one pod at a time, and checks that they are there.

import { deadlineIn } from "../host/clock.ts";
import { once } from "../host/collections.ts";
import { Failure } from "../host/failure.ts";
import { nameOf } from "../verdict/owners.ts";
import { subjectOf } from "../verdict/removal.ts";
import { attachmentKey, describeMissing, isOutdated, type MissingRules, missingRulesIn } from "../verdict/repair.ts";
import { familiesLacking } from "../writers/port-writer.ts";
import { failureIn, type RuleReading } from "../writers/rules.ts";
import { apply, type LockedEnv, underLock } from "./apply.ts";
import type { Env } from "./env.ts";
import { asIptablesMode, findMissingRules, iptablesModeOfRuntime, SCOPE } from "./missing.ts";
import type { ChangeResult } from "./results.ts";
import { surveyNode } from "./survey.ts";
import { sweepRules } from "./sweep.ts";

interface Repair {
  missing: MissingRules;
  /** Why it is not mended. */
  failure?: string;
}

/**
 * Repairs those of `wanted` that still need it once the lock is ours. After `turnMs` it begins no further pod.
 * `results` are those of the sweep that follows.
 */
export async function repair(
  env: Env,
  wanted: MissingRules[],
  turnMs = Number.POSITIVE_INFINITY,
): Promise<{ repairs: Repair[]; results: ChangeResult[] }> {
  if (wanted.length === 0) return { repairs: [], results: [] };
  return underLock(env, async (locked) => {
    const written = await rewriteEach(locked, new Set(wanted.map(attachmentKey)), turnMs);
    // A DEL marks its record before it reads the rules, and we write the rules before this sweep reads the record. So if
    // a pod left while portmap ran, either its DEL or this sweep removes the rules again.
    const ids = new Set(written.map(({ missing }) => missing.record.id));
    const { found, results } = await sweepRules(locked, {
      scope: SCOPE,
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

async function rewriteEach(env: LockedEnv, keys: Set<string>, turnMs: number): Promise<Repair[]> {
  const found = await surveyNode(env, SCOPE.depth);
  const due = (await findMissingRules(env, found)).filter((each) => !each.blockedBy && keys.has(attachmentKey(each)));
  const runtimeMode = once(() => iptablesModeOfRuntime(env, found));
  const turn = deadlineIn(turnMs);
  const repairs: Repair[] = [];
  // Oldest first, so that of two pods on one port the same one wins as before.
  for (const missing of due.toSorted((a, b) => a.record.uptime - b.record.uptime)) {
    const { record, groups, judgement } = missing;
    if (turn() === 0) break;
    const mode = asIptablesMode(record.firewall?.backend ?? groups[0]?.backend) ?? (await runtimeMode());
    if (isOutdated(record, env.store.readRecord(record))) continue;
    const cachedConflists = judgement.owner.cached.flatMap(({ conflist }) => conflist ?? []);
    const steps = { rewriteRules: [{ ...missing, mode, cachedConflists }] };
    const [result] = await apply(env, [
      { kind: "repair", ...subjectOf(record), reason: describeMissing(missing), steps },
    ]);
    repairs.push({ missing, failure: result?.failure?.message });
  }
  return repairs;
}

/** A repair has succeeded only if these later `rules` show it. The firewall plugin's exit status stands for its rules. */
function verified(repairs: Repair[], rules: RuleReading): Repair[] {
  const attachments = repairs.map(({ missing }) => ({ ...missing, unforwarded: [] }));
  const stillMissing = new Map(missingRulesIn(rules, attachments).map((each) => [each.record, each]));
  return repairs.map(({ missing, failure }) => {
    const lacking = stillMissing.get(missing.record);
    const unwritten = lacking && `portmap did not write ${describeMissing(lacking)}`;
    return { missing, failure: failure ?? failureIn(rules, familiesLacking(missing))?.why ?? unwritten };
  });
}

export const repairFailures = (repairs: Repair[]): Failure[] =>
  repairs.flatMap(({ missing, failure }) =>
    failure ? new Failure("write-failed", `cannot repair ${nameOf(missing.judgement.owner)}: ${failure}`) : [],
  );
