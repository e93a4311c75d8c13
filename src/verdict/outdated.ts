// A live container keeps all its attachments, but not an address that one of them had in an earlier life.

import { familyOf } from "../cni/address.ts";
import { addressesOf } from "../store/record.ts";
import { type AddressUse, isInUse, isLost } from "./address-use.ts";
import { unread } from "./evidence.ts";
import { type Facts, holdsAddress, identityVerified } from "./facts.ts";
import type { Case } from "./judge.ts";
import { isBeingAdded } from "./witnesses/process.ts";

export function outdatedAddresses({ owner, interfaces }: Case, uses: AddressUse[], facts: Facts): string[] {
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

  const isOutdated = (use: AddressUse) => {
    const { address } = use;
    // Another of its interfaces may have been given the address, and need not show it.
    const isAttached = attached.some(({ record, addresses }) =>
      (record ? addressesOf(record) : addresses).includes(address),
    );
    if (isAttached || use.state === "unknown") return false;
    if (verified.some(({ replaced }) => replaced.includes(address))) return !isInOwnNetns(address);
    const hasSuccessor = current.some((other) => familyOf(other) === familyOf(address) && isInOwnNetns(other));
    return isLost(use) && (hasSuccessor || (isOfEndedRecord(address) && uses.some(isInUse)));
  };
  return uses.filter(isOutdated).map(({ address }) => address);
}
