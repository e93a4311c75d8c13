// portmap writes outside our lock, so an ID can come back between a verdict and its removal.
// That race is closed from both sides: by the sweep's second look, and by the ADD's look at its own rules.
import { type Forward, forwardsMissing } from "../cni/ports.ts";
import { attemptAsync } from "../host/attempt.ts";
import { shortId } from "../host/text.ts";
import type { Removal } from "../store/formats.ts";
import type { Judgement } from "../verdict/judge.ts";
import { ownersOfRemovals } from "../verdict/owners.ts";
import { isLost } from "../verdict/witnesses/address.ts";
import type { Node } from "./node.ts";
import { type Outcome, subjectOf } from "./outcome.ts";
import { examine, type Inquiry } from "./survey.ts";

/** A DEL's or an operator's word is not overruled by evidence. */
export const restsOnEvidence = ({ cause }: Removal): boolean => cause === "stale" || cause === "replaced";

/** Judges afresh, and puts back what no longer has a proof of death. Returns false if that failed. */
export async function lookAgain(node: Node, removals: Removal[], inquiry: Inquiry, outcome: Outcome): Promise<boolean> {
  if (removals.length === 0) return true;
  const { judgements } = await examine(node, { ...inquiry, thorough: false }, (papers) =>
    ownersOfRemovals(removals, papers),
  );
  let succeeded = true;
  for (const [index, judgement] of judgements.entries()) {
    const removal = removals[index];
    if (!removal || isStillRight(removal, judgement)) continue;
    const reason = `on a second look it is ${judgement.verdict}: ${judgement.reason}`;
    succeeded = (await putBack(node, removal, reason, outcome)) && succeeded;
  }
  return succeeded;
}

function isStillRight({ addresses, leases }: Removal, { verdict, outdated, holdings }: Judgement): boolean {
  if (verdict === "stale") return true;
  // An ID that is back at another address has no use for rules that lead to the old one.
  const lost = leases.length > 0 ? [] : holdings.filter(isLost).map(({ address }) => address);
  return addresses.length > 0 && addresses.every((address) => outdated.includes(address) || lost.includes(address));
}

/** For an ADD that misses rules of its own: puts back what a sweep took from under portmap. */
export async function reclaim(node: Node, id: string, expected: Forward[], outcome: Outcome): Promise<void> {
  const isCurrent = ({ forwards }: Removal) => forwards.length > 0 && forwardsMissing(forwards, expected).length === 0;
  const latest = (await node.recallRemovals(id)).findLast(isCurrent);
  if (latest) await putBack(node, { ...latest, leases: [] }, "its ADD found these rules among the removals", outcome);
}

async function putBack(node: Node, removal: Removal, reason: string, outcome: Outcome): Promise<boolean> {
  const restored = await attemptAsync(() => restore(node, removal, outcome));
  if (!restored.ok) outcome.problems.push(`cannot put back the rules of ${shortId(removal.id ?? "")}: ${restored.why}`);
  else if (restored.value) {
    node.journal([{ event: "put-back", ...subjectOf(removal), reason }]);
    outcome.putBack.push({ ...removal, reason });
  }
  return restored.ok;
}

/** Returns whether anything was absent. */
export async function restore(node: Node, { cuts, leases, forwards }: Removal, outcome: Outcome): Promise<boolean> {
  const rulesWereAbsent = await node.putBackRules(cuts);
  if (rulesWereAbsent) {
    const flushed = await attemptAsync(() => node.flushFlowsPast(forwards));
    if (!flushed.ok) outcome.warnings.push(`UDP flows may miss the restored rules until they go idle: ${flushed.why}`);
  }
  return (await node.restoreLeases(leases)) || rulesWereAbsent;
}
