// The programs that write rules do not take our lock, so a container can restart between its verdict and the removal of
// its rules. Two checks catch that: the sweep judges the owner again after the removal (the recheck), and an ADD checks
// that its own rules are there. This file has the decisions of both.

import { withoutPrefix } from "../cni/address.ts";
import { type Forward, forwardsMissing } from "../cni/ports.ts";
import { addressesOf } from "../store/record.ts";
import { isByDaemon } from "../writers/writers.ts";
import { type AddressUse, isLost } from "./address-use.ts";
import { unread } from "./evidence.ts";
import { type Facts, identityVerified } from "./facts.ts";
import type { Judgement } from "./judge.ts";
import { because, type Reason } from "./reason.ts";
import type { Removal } from "./removal.ts";
import { servesAnother } from "./targets.ts";
import { whyNeeded } from "./witnesses/daemon.ts";

/**
 * The recheck is skipped for a forced `gc`, which overrules the evidence. It is also skipped for a DEL that removes its
 * own unshared rules, because the container cannot restart until that DEL returns.
 */
export const needsRecheck = ({ cause, delegated, tables }: Removal): boolean =>
  (cause === "unused" && tables.length > 0) ||
  cause === "stale" ||
  cause === "replaced" ||
  delegated === true ||
  (cause === "del" && tables.some(({ isShared }) => isShared));

/** Why a removal must be reversed, given a judgement of its owner that was made after it. Undefined if it stands. */
export function whyPutBack(removal: Removal, judgement: Judgement, facts: Facts): Reason | undefined {
  const byDaemon = removal.tables.find(isByDaemon);
  if (byDaemon) return removal.forwards.map((forward) => whyNeeded(byDaemon.writer, forward, facts)).find(Boolean);
  const { code, verdict, reason } = judgement;
  return mustPutBack(removal, judgement, facts) ? because(code, `it is ${verdict}: ${reason}`) : undefined;
}

/**
 * Whether a daemon may be about to write the removed rule for a starting container. A put-back would then double the
 * rule, and the daemon would later delete only one of the two.
 */
export const mayBeRewritten = ({ tables }: Removal, { code }: Reason): boolean =>
  code === "runtime-starting" && tables.some(isByDaemon);

function mustPutBack(
  { id, cause, addresses, forwards, tables, leases }: Removal,
  { owner, verdict, outdated, uses }: Judgement,
  facts: Facts,
): boolean {
  // If the firewall plugin found these rules for a new pod's address, it wrote none of its own.
  if (cause === "unused") return addresses.some((address) => isAddressClaimed(address, facts));
  // Likewise, the writer of a shared rule writes nothing for a new container at the rule's target.
  const shared =
    forwards.length > 0
      ? forwards.map((forward) => ({ address: forward.address, forward }))
      : addresses.map((address) => ({ address }));
  if (tables.some(({ isShared }) => isShared) && shared.some((rule) => servesAnother(rule, id, facts))) return true;
  if (verdict === "stale" || facts.isForced(id)) return false;
  // A container that has restarted at another address does not need rules that lead to the old one. But a lease may be
  // for an address that is on no interface, so with leases the address must be `taken`.
  const isGone = (use: AddressUse) => (leases.length > 0 ? use.state === "taken" : isLost(use));
  // An address is not gone if a verified record names it, just as in the first judgement.
  const recorded = owner.records.filter((record) => identityVerified(record, facts)).flatMap(addressesOf);
  // Nor is it gone if a cached result names it, and that result's namespace path is still mounted. The path
  // does not prove whose the namespace is, but keeping rules needs no proof.
  const cached = facts
    .claimsBy(id)
    .flatMap(({ cached, netns }) =>
      cached && netns.mounts.includes(cached.sandboxPath ?? "") ? cached.cidrs.map(withoutPrefix) : [],
    );
  const lost = uses.filter((use) => isGone(use) && ![...recorded, ...cached].includes(use.address));
  const gone = [...outdated, ...lost.map(({ address }) => address)];
  return addresses.length === 0 || !addresses.every((address) => gone.includes(address));
}

/** The latest of a container's removals that took only rules which its present ADD should have, without its leases. */
export function removalThatRacedAdd(removals: Removal[], expected: Forward[]): Removal | undefined {
  // A runtime finishes a DEL before it begins the next ADD, so a DEL that ran its own sweep took no rule of this ADD.
  const latest = removals.findLast(
    ({ cause, delegated, forwards }) =>
      (cause !== "del" || delegated) && forwards.length > 0 && forwardsMissing(forwards, expected).length === 0,
  );
  return latest && { ...latest, leases: [] };
}

/**
 * Whether a new pod may have this address. It has its lease or its address before the firewall plugin runs. A lease
 * here is not the dead pod's, because that one was released before the firewall plugin's rules were removed.
 */
const isAddressClaimed = (address: string, facts: Facts) =>
  unread(facts.evidence, "namespaces", "leases") !== undefined ||
  facts.unnestedHoldersOf(address).length > 0 ||
  facts.leasesAt(address).length > 0;
