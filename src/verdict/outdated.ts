// Finds the addresses that a container no longer has, for example after a restart. Their rules can be removed although
// the container is not stale.

import { familyOf } from "../cni/address.ts";
import { distinct } from "../host/collections.ts";
import type { Netns } from "../netns/netns.ts";
import { addressesOf } from "../store/record.ts";
import { forwardsOf } from "../writers/rules.ts";
import { type AddressUse, isInUse, isLost } from "./address-use.ts";
import { unread } from "./evidence.ts";
import { type Facts, identityVerified } from "./facts.ts";
import { holdsAddress } from "./indexes.ts";
import { isAttachedAt, type OwnerState } from "./interfaces.ts";
import { isBeingAdded } from "./witnesses/process.ts";

export function outdatedAddresses({ owner, interfaces }: OwnerState, uses: AddressUse[], facts: Facts): string[] {
  if (isBeingAdded(owner, facts) || unread(facts.evidence, "leases", "cache")) return [];
  const attached = interfaces.filter(({ ending }) => !ending);
  const verified = attached.flatMap(({ record }) => (record && identityVerified(record, facts) ? record : []));
  const current = verified.flatMap(addressesOf);
  const isOfEndedRecord = (address: string) =>
    owner.records.some((record) => !facts.isActive(record) && addressesOf(record).includes(address));
  const isInOwnNetns = (address: string) =>
    facts
      .claimsBy(owner.id)
      .some(({ record, netns }) => record && verified.includes(record) && holdsAddress(netns, address));

  // Recognises a restart without a record. Rules are appended, so the later of a container's two targets is the newer,
  // and a namespace with a single interface cannot have both.
  const targets = forwardsOf(owner.groups).map(({ address }) => address);
  const replaces = (oldAddress: string) => (use: AddressUse) =>
    use.state === "served" &&
    familyOf(use.address) === familyOf(oldAddress) &&
    (isAttachedAt(use.address, interfaces) ||
      (targets.includes(oldAddress) && targets.indexOf(use.address) > targets.indexOf(oldAddress))) &&
    facts.holdersOf(use.address).every(hasOneInterface);

  const isOutdated = (use: AddressUse) => {
    const { address } = use;
    if (isAttachedAt(address, interfaces) || use.state === "unknown") return false;
    if (verified.some(({ replaced }) => replaced.includes(address))) return !isInOwnNetns(address);
    const hasSuccessor =
      current.some((other) => familyOf(other) === familyOf(address) && isInOwnNetns(other)) ||
      uses.some(replaces(address));
    return isLost(use) && (hasSuccessor || (isOfEndedRecord(address) && uses.some(isInUse)));
  };
  return uses.filter(isOutdated).map(({ address }) => address);
}

const hasOneInterface = ({ hostLinks, addresses }: Netns) =>
  hostLinks.length <= 1 && distinct(addresses.map(({ linkIndex }) => linkIndex)).length === 1;
