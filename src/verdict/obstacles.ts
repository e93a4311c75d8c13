// What keeps an owner from being removed, whatever the witnesses say.

import type { DatedLease } from "../cni/attachment.ts";
import { isFromFuture } from "../host/boot-stamp.ts";
import type { Facts } from "./facts.ts";
import type { Owner } from "./owners.ts";
import { because, type Reason } from "./reason.ts";

/** A file's time lags the wall clock by up to one kernel tick. */
const FILE_CLOCK_MS = 10;

export function obstacleOf(owner: Owner, facts: Facts): Reason | undefined {
  const sealed = facts.whySealed(owner.id);
  if (sealed) return because("record-sealed", sealed);
  const isKnown = owner.records.length + facts.cacheOf(owner.id).length + facts.pastOf(owner.id).length > 0;
  return owner.removable === "lease"
    ? leaseObstacle(owner, isKnown, facts)
    : ruleObstacle(owner, isKnown || owner.leases.length > 0);
}

/**
 * Whether the lease was written during the survey, or in the `seconds` before it. A lease dated far in the future is
 * not recent, because the clock has gone back since. That applies only if it was also ahead of the clock when it was
 * read, because the clock may have jumped forward during the survey.
 */
export const isLeaseRecent = (seconds: number, { writtenMs, isAhead }: DatedLease, { now }: Facts): boolean =>
  writtenMs > Date.parse(now.time) - seconds * 1000 - FILE_CLOCK_MS && !(isAhead && isFromFuture(writtenMs, now));

/** Whether the lease was written after this record or journal entry. */
export const isLeaseNewer = ({ time }: { time: string }, { writtenMs }: DatedLease): boolean =>
  writtenMs > Date.parse(time) + 1;

function ruleObstacle({ id, network, groups }: Owner, isKnown: boolean): Reason | undefined {
  const [first] = groups;
  if (!first) return undefined;
  const doubt = groups.find(({ doubts }) => doubts.length > 0)?.doubts[0];
  // Rules with a target need no container ID: their shape shows who wrote them, and the target shows whether anybody
  // needs them.
  if (groups.every(({ target }) => target)) return doubt ? because("foreign-rule", doubt) : undefined;
  if (!id)
    return because(
      "unnamed-chain",
      `${first.chain ?? first.fingerprint} is not the hash of any known or commented container`,
    );
  if (!network && !isKnown && !looksGenerated(id))
    return because("foreign-rule", "its comment is not known to be a container ID");
  if (doubt) return because("foreign-rule", doubt);
  const namesNoAddress = groups.every(({ rules }) => rules.every(({ role, address }) => role === "helper" && !address));
  return namesNoAddress && !isKnown ? because("empty-chain", "its chain names no address yet") : undefined;
}

function leaseObstacle({ id, leases: ownerLeases }: Owner, isKnown: boolean, facts: Facts): Reason | undefined {
  // In a recheck the owner also has the leases that were just released. Skip those, because they already passed this
  // test before their removal, when the journal had been read too.
  const leases = ownerLeases.filter((lease) => facts.leasesOf(id).includes(lease));
  if (facts.elsewhere.some((record) => record.id === id))
    return because("other-netns", "it was recorded in another network namespace");
  if (!isKnown && leases.some((lease) => !lease.ifname && !looksGenerated(lease.id))) {
    return because("manual-lease", "its lease looks like a manual reservation");
  }
  const { graceSeconds } = facts.evidence;
  // host-local writes the lease before anything has the address. A later cached result, record or journal entry shows
  // that the ADD has finished.
  const mayBeUnderWay = (lease: DatedLease) =>
    isLeaseRecent(graceSeconds, lease, facts) &&
    !facts.cacheOf(id).some(({ writtenMs }) => writtenMs >= lease.writtenMs) &&
    [...facts.recordsOf(id), ...facts.pastOf(id)].every((earlier) => isLeaseNewer(earlier, lease));
  return leases.some(mayBeUnderWay)
    ? because("young-lease", `its lease is under ${graceSeconds} s old, and its ADD may be under way`)
    : undefined;
}

/** Whether an ID looks like a runtime's hash or UUID, and not like a word that an administrator would write. */
const looksGenerated = (id: string) => /[0-9a-f]{12}/.test(id);
