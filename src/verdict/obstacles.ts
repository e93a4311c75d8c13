// What keeps an owner from being removed, whatever the witnesses say.
import type { DatedLease } from "../cni/attachment.ts";
import { isFromFuture } from "../host/boot-stamp.ts";
import type { Facts } from "./facts.ts";
import type { Owner } from "./owners.ts";
import { because, type Reason } from "./reason.ts";

/** A hash or a UUID, as every runtime makes them: not a word that an administrator would write. */
const looksGenerated = (id: string) => /[0-9a-f]{12}/.test(id);

export function obstacleOf(owner: Owner, facts: Facts): Reason | undefined {
  const sealed = facts.whySealed(owner.id);
  if (sealed) return because("record-sealed", sealed);
  const isKnown = owner.records.length + facts.cacheOf(owner.id).length + facts.pastOf(owner.id).length > 0;
  return owner.removable === "lease"
    ? leaseObstacle(owner, isKnown, facts)
    : ruleObstacle(owner, isKnown || owner.leases.length > 0);
}

function ruleObstacle({ id, network, groups }: Owner, isKnown: boolean): Reason | undefined {
  const [first] = groups;
  if (!first) return undefined;
  const doubt = groups.find(({ doubts }) => doubts.length > 0)?.doubts[0];
  // Such rules need no name: their shape shows their writer, and their target shows whether anybody needs them.
  if (groups.every(({ target }) => target)) return doubt ? because("foreign-rule", doubt) : undefined;
  if (!id)
    return because(
      "unnamed-chain",
      `${first.chain ?? first.fingerprint} is not the hash of any known or commented container`,
    );
  if (!network && !isKnown && !looksGenerated(id))
    return because("foreign-rule", "its comment is not known to be a container ID");
  if (doubt) return because("foreign-rule", doubt);
  const isBare = groups.every(({ rules }) => rules.every(({ role, address }) => role === "helper" && !address));
  return isBare && !isKnown ? because("empty-chain", "its chain names no address yet") : undefined;
}

function leaseObstacle({ id, leases: all }: Owner, isKnown: boolean, facts: Facts): Reason | undefined {
  // At a second look the owner also has the leases that just went, which have passed this test with the journal at hand.
  const leases = all.filter((lease) => facts.leasesOf(id).includes(lease));
  if (facts.elsewhere.some((record) => record.id === id))
    return because("other-netns", "it was recorded in another network namespace");
  if (!isKnown && leases.some((lease) => !lease.ifname && !looksGenerated(lease.id))) {
    return because("manual-lease", "its lease looks like a manual reservation");
  }
  const { graceSeconds } = facts.evidence;
  // host-local writes the lease before anything holds the address. What was written after it shows that its ADD is over.
  const mayBeUnderWay = (lease: DatedLease) =>
    isWithin(graceSeconds, lease, facts) &&
    !facts.cacheOf(id).some(({ writtenMs }) => writtenMs >= lease.writtenMs) &&
    [...facts.recordsOf(id), ...facts.pastOf(id)].every((earlier) => isNewerThan(earlier, lease));
  return leases.some(mayBeUnderWay)
    ? because("young-lease", `its lease is under ${graceSeconds} s old, and its ADD may be under way`)
    : undefined;
}

/**
 * Whether the lease was written since so many seconds before the gathering began. One from the future must have been
 * ahead of the clock at its reading too, since the clock may have jumped forward during the gathering.
 */
export const isWithin = (seconds: number, { writtenMs, isAhead }: DatedLease, { now }: Facts): boolean =>
  writtenMs > Date.parse(now.time) - seconds * 1000 - FILE_CLOCK_MS && !(isAhead && isFromFuture(writtenMs, now));

export const isNewerThan = ({ time }: { time: string }, { writtenMs }: DatedLease): boolean =>
  writtenMs > Date.parse(time) + 1;

/** A file's time lags the wall clock by up to one tick of the kernel. */
const FILE_CLOCK_MS = 10;
