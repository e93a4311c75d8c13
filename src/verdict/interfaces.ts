// Life belongs to the container, and death to the attachment. So an owner has ended only if each of its interfaces has.

import { withoutPrefix } from "../cni/address.ts";
import type { CachedAttachment } from "../cni/attachment.ts";
import { distinct } from "../host/collections.ts";
import type { Link } from "../netns/netns.ts";
import { type AttachmentRecord, addressesOf } from "../store/record.ts";
import { unread } from "./evidence.ts";
import type { Facts } from "./facts.ts";
import { isNewerThan } from "./obstacles.ts";
import type { Owner } from "./owners.ts";
import { because, type Reason } from "./reason.ts";

export interface Interface {
  ifname?: string;
  addresses: string[];
  record?: AttachmentRecord;
  /** The host link that its record or its cached result names, if that exists. */
  link?: Link;
  /** Whether either names one. */
  hadLink: boolean;
  /** The proof that it is over. */
  ending?: Reason;
  /** It is over, or the link that its cached result names was not found. A rename could do that, so it is no proof. */
  isDetached: boolean;
}

/** An owner, with what several witnesses need to know of it. */
export interface OwnerState {
  owner: Owner;
  interfaces: Interface[];
  /** None of its interfaces is attached any more. */
  isDetached: boolean;
  /** Why its processes and mounts may be out of our sight. */
  blindSpot?: Reason;
}

/** Those that any record, lease or cached result names. An owner that has only rules has one of unknown name. */
export function interfacesOf(owner: Owner, facts: Facts): Interface[] {
  const known = [...owner.records, ...owner.cached, ...owner.leases];
  const ifnames = distinct(known.flatMap(({ ifname }) => ifname ?? []));
  return ifnames.length > 0
    ? ifnames.map((ifname) => interfaceNamed(ifname, owner, facts))
    : [unnamedInterface(owner, facts)];
}

/** Whether an interface that has not ended was given this address. It need not show it. */
export const isAttachedAt = (address: string, interfaces: Interface[]): boolean =>
  interfaces.some(
    ({ ending, record, addresses }) => !ending && (record ? addressesOf(record) : addresses).includes(address),
  );

function interfaceNamed(ifname: string, owner: Owner, facts: Facts): Interface {
  const isThis = (item: { ifname?: string }) => item.ifname === ifname;
  const record = owner.records.find(isThis);
  const cached = owner.cached.find(isThis);
  const leases = owner.leases.filter(isThis);
  // An interface has one record, so if it is not this owner's, the interface has been added to another network.
  const latest = record ?? facts.recordsOf(owner.id).find(isThis);
  // An ID can come back without our ADD being recorded. A lease that is newer than the record shows that, and so does a
  // newer result for another namespace.
  const isCachedAnew = ({ time, netns: { path } }: AttachmentRecord) =>
    cached?.sandboxPath && path && cached.sandboxPath !== path && cached.writtenMs > Date.parse(time);
  const isBack = latest && (leases.some((lease) => isNewerThan(latest, lease)) || isCachedAnew(latest));
  const ending =
    latest && !isBack ? (facts.endingOf(latest) ?? (record ? undefined : movedTo(latest, owner))) : undefined;
  const isCacheOutdated = record && cached && cached.hostLink === record.link?.name;
  const link = (record && facts.linkOf(record)) ?? (isCacheOutdated ? undefined : cachedLink(cached, facts));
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

/** Unless the name has passed to another container's link, as Calico's names do. */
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
