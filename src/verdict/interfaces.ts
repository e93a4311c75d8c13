// An owner's interfaces, and whether each has ended. A proof of death is about one interface, so an owner has ended
// only if all of its interfaces have.

import { withoutPrefix } from "../cni/address.ts";
import type { CachedAttachment } from "../cni/attachment.ts";
import { distinct } from "../host/collections.ts";
import type { Link } from "../netns/netns.ts";
import { type AttachmentRecord, addressesOf } from "../store/record.ts";
import { unread } from "./evidence.ts";
import type { Facts } from "./facts.ts";
import { isLeaseNewer } from "./obstacles.ts";
import type { Owner } from "./owners.ts";
import { because, type Reason } from "./reason.ts";

export interface Interface {
  ifname?: string;
  addresses: string[];
  record?: AttachmentRecord;
  /** The host link that its record or its cached result names, if that exists. */
  link?: Link;
  /** Whether its record or its cached result names a host link. */
  hadLink: boolean;
  /** The proof that the interface has ended. */
  ending?: Reason;
  /**
   * The interface has ended, or the link that its cached result names was not found. The second is no proof of an end,
   * because the link may have been renamed.
   */
  isDetached: boolean;
}

/** An owner, with what several witnesses need to know of it. */
export interface OwnerState {
  owner: Owner;
  interfaces: Interface[];
  /** None of its interfaces is attached any more. */
  isDetached: boolean;
  /** Why its processes and mounts may be missing from the view. */
  blindSpot?: Reason;
}

/**
 * The interfaces that the owner's records, leases and cached results name. If they name none, the owner gets one
 * unnamed interface.
 */
export function interfacesOf(owner: Owner, facts: Facts): Interface[] {
  const known = [...owner.records, ...owner.cached, ...owner.leases];
  const ifnames = distinct(known.flatMap(({ ifname }) => ifname ?? []));
  return ifnames.length > 0
    ? ifnames.map((ifname) => interfaceNamed(ifname, owner, facts))
    : [unnamedInterface(owner, facts)];
}

/** Whether this address was assigned to an interface that has not ended, even if the address is not visible on it. */
export const isAttachedAt = (address: string, interfaces: Interface[]): boolean =>
  interfaces.some(
    ({ ending, record, addresses }) => !ending && (record ? addressesOf(record) : addresses).includes(address),
  );

function interfaceNamed(ifname: string, owner: Owner, facts: Facts): Interface {
  const isThis = (item: { ifname?: string }) => item.ifname === ifname;
  const record = owner.records.find(isThis);
  const cached = owner.cached.find(isThis);
  const leases = owner.leases.filter(isThis);
  // An interface has one record. If another owner has that record, the interface has been added to another network.
  const latest = record ?? facts.recordsOf(owner.id).find(isThis);
  // A container can restart without its ADD being recorded. A lease that is newer than the record shows that, and so
  // does a newer cached result for another namespace.
  const hasNewerResult = ({ time, netns: { path } }: AttachmentRecord) =>
    cached?.sandboxPath && path && cached.sandboxPath !== path && cached.writtenMs > Date.parse(time);
  const hasRestarted = latest && (leases.some((lease) => isLeaseNewer(latest, lease)) || hasNewerResult(latest));
  const moved = latest && !record ? movedTo(latest, owner) : undefined;
  const ending = latest && !hasRestarted ? (facts.endingOf(latest) ?? moved) : undefined;
  // If both name the same link, only the record's index can tell it from a later link of that name.
  const namesRecordedLink = record && cached && cached.hostLink === record.link?.name;
  const link = (record && facts.linkOf(record)) ?? (namesRecordedLink ? undefined : cachedLink(cached, facts));
  const isCachedLinkGone = !record && cached?.hostLink !== undefined && !link && !unread(facts.evidence, "links");
  return {
    ifname,
    record,
    link,
    ending,
    addresses: [
      ...(record ? addressesOf(record) : []),
      ...leases.map(({ address }) => address),
      ...(cached?.cidrs.map(withoutPrefix) ?? []),
    ],
    hadLink: (record?.link ?? cached?.hostLink) !== undefined,
    isDetached: ending !== undefined || isCachedLinkGone,
  };
}

/** The link that a cached result names, unless another container's link now has that name, as happens with Calico. */
function cachedLink(cached: CachedAttachment | undefined, facts: Facts): Link | undefined {
  const [link] = facts.linksNamed(cached?.hostLink);
  const netns = link && facts.namespaces.find(({ hostLinks }) => hostLinks.includes(link));
  return netns && facts.otherContainerIn(netns, cached?.id) ? undefined : link;
}

function unnamedInterface(owner: Owner, facts: Facts): Interface {
  const successor = facts
    .recordsOf(owner.id)
    .find(
      ({ replaced }) => owner.addresses.length > 0 && owner.addresses.every((address) => replaced.includes(address)),
    );
  const ending = successor && movedTo(successor, owner);
  return { addresses: [], hadLink: false, ending, isDetached: ending !== undefined };
}

const movedTo = ({ ifname, network }: AttachmentRecord, owner: Owner): Reason | undefined =>
  owner.network === undefined ? undefined : because("added-again", `its ${ifname} has since been added to ${network}`);
