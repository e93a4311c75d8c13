// Writers write outside our lock, so an ID can come back between a verdict and its removal.
// That race is closed from both sides: by the sweep's second look, and by the ADD's look at its own rules.

import { withoutPrefix } from "../cni/address.ts";
import { type Forward, forwardsMissing } from "../cni/ports.ts";
import { addressesOf } from "../store/record.ts";
import { type AddressUse, isLost } from "./address-use.ts";
import { isNested } from "./claims.ts";
import { unread } from "./evidence.ts";
import { type Facts, identityVerified } from "./facts.ts";
import type { Judgement } from "./judge.ts";
import type { Removal } from "./removal.ts";
import { servesAnother } from "./targets.ts";

/** An operator's word is not overruled by evidence, nor is a DEL that is sure to outlast its removal. */
export const needsRecheck = ({ cause, delegated, tables }: Removal): boolean =>
  (cause === "unused" && tables.length > 0) ||
  cause === "stale" ||
  cause === "replaced" ||
  delegated === true ||
  (cause === "del" && tables.some(({ isShared }) => isShared));

/** Whether a removal has lost its proof, by a judgement that is newer than it. */
export function mustPutBack(
  { id, cause, addresses, forwards, tables, leases }: Removal,
  { owner, verdict, outdated, uses }: Judgement,
  facts: Facts,
): boolean {
  // The firewall plugin writes nothing for a new pod at that address if it finds these rules there.
  if (cause === "unused") return addresses.some((address) => isAddressClaimed(address, facts));
  // Nor does the writer of a shared rule, for a new container at its target.
  const shared =
    forwards.length > 0
      ? forwards.map((forward) => ({ address: forward.address, forward }))
      : addresses.map((address) => ({ address }));
  if (tables.some(({ isShared }) => isShared) && shared.some((rule) => servesAnother(rule, id, facts))) return true;
  if (verdict === "stale" || facts.isForced(id)) return false;
  // An ID that is back at another address has no use for rules that lead to the old one. A lease, though, may be for
  // an address that is on no interface.
  const isGone = (use: AddressUse) => (leases.length > 0 ? use.state === "taken" : isLost(use));
  // A verified record outweighs that, as it would have at the first look.
  const recorded = owner.records.filter((record) => identityVerified(record, facts)).flatMap(addressesOf);
  // So does the result of an ADD into the very mount that the container has now.
  const cached = facts
    .claimsBy(id)
    .flatMap(({ cached, netns, isProven }) =>
      isProven && cached && netns.mounts.includes(cached.sandboxPath ?? "") ? cached.cidrs.map(withoutPrefix) : [],
    );
  const lost = uses.filter((use) => isGone(use) && ![...recorded, ...cached].includes(use.address));
  const gone = [...outdated, ...lost.map(({ address }) => address)];
  return addresses.length === 0 || !addresses.every((address) => gone.includes(address));
}

/** Of a container's removals, the latest that took rules which its present ADD should have. */
export function removalThatRacedAdd(removals: Removal[], expected: Forward[]): Removal | undefined {
  // A runtime ends a DEL before it begins the next ADD, so a DEL that served itself took no rule of this one's.
  const latest = removals.findLast(
    ({ cause, delegated, forwards }) =>
      (cause !== "del" || delegated) && forwards.length > 0 && forwardsMissing(forwards, expected).length === 0,
  );
  return latest && { ...latest, leases: [] };
}

/** A new pod has its lease or its address before the firewall plugin runs. A dead pod's lease went ahead of these rules. */
const isAddressClaimed = (address: string, facts: Facts) =>
  unread(facts.evidence, "namespaces", "leases") !== undefined ||
  facts.holdersOf(address).some((netns) => !isNested(netns)) ||
  facts.leasesAt(address).length > 0;
