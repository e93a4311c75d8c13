// Sorts rules, records and leases by the container and network that they belong to.

import { withoutPrefix } from "../cni/address.ts";
import type { CachedAttachment, DatedLease } from "../cni/attachment.ts";
import { describePod, type Pod } from "../cni/names.ts";
import { fingerprintOf } from "../cni/rule-names.ts";
import { distinct } from "../host/collections.ts";
import { shortId } from "../host/text.ts";
import { type AttachmentRecord, addressesOf } from "../store/record.ts";
import type { RuleGroup } from "../writers/rules.ts";
import { isByPlugin, markReader } from "../writers/writers.ts";
import type { Facts } from "./facts.ts";
import type { Removal } from "./removal.ts";
import { asksFor, sharedRuleOf, usersOf } from "./targets.ts";

/** One container on one network, with all that the node keeps for it. */
export interface Owner {
  /** Undefined for rules that nothing ties to a container. */
  id?: string;
  /** An nftables rule names no network, so an owner may have none. */
  network?: string;
  pod?: Pod;
  groups: RuleGroup[];
  leases: DatedLease[];
  records: AttachmentRecord[];
  cached: CachedAttachment[];
  /** Every address that its rules, records or leases name. */
  addresses: string[];
  /** The most that a removal would take from it. */
  removable: "rules" | "lease" | "nothing";
  /** Kept by `ledger undo`. */
  held: boolean;
}

type OwnerName = Pick<Owner, "id" | "network">;

export const isOnNetworkOf = (owner: OwnerName, { network }: { network: string }): boolean =>
  owner.network === undefined || network === owner.network;

export const hasHostPorts = ({ groups }: Owner): boolean => groups.some(({ purpose }) => purpose === "hostport");

/** How an operator names this owner on the command line. */
export const handleOf = ({ id, groups }: Owner): string =>
  id ? shortId(id) : (groups[0]?.target ?? groups[0]?.chain ?? groups[0]?.fingerprint ?? "");

export const nameOf = (owner: Owner): string => (owner.pod ? describePod(owner.pod) : handleOf(owner));

/** `withLeases` makes an owner of a lease alone. */
export function assembleOwners(facts: Facts, withLeases: boolean): Owner[] {
  const named = new Map<string, { name: OwnerName; groups: RuleGroup[] }>();
  const entryFor = ({ id, network }: OwnerName, key = `${network} ${id}`) => {
    const entry = named.get(key) ?? { name: { id, network }, groups: [] };
    named.set(key, entry);
    return entry;
  };
  const groups = facts.evidence.rules.tables.flatMap((table) => table.groups);
  const identify = identifier(groups, facts);
  for (const group of groups) {
    const name = identify(group);
    entryFor(name, name.id ? undefined : (group.target ?? group.fingerprint)).groups.push(group);
  }
  for (const record of facts.records) if (!record.deleted) entryFor(record);
  if (withLeases) for (const lease of facts.leases) entryFor(lease);

  return [...named.values()].map(({ name, groups }) => {
    const owner = ownerNamed(name, groups, facts);
    if (groups.length === 0) owner.removable = withLeases && owner.leases.length > 0 ? "lease" : "nothing";
    return owner;
  });
}

/** The owner of rules and leases that are no longer there. */
export function ownerOfRemoval({ id, network, addresses, tables, leases }: Removal, facts: Facts): Owner {
  const owner = ownerNamed({ id, network }, [], facts);
  return {
    ...owner,
    // They tell which interfaces it had.
    leases: [...owner.leases, ...leases],
    addresses: distinct([...addresses, ...owner.addresses]),
    removable: tables.length > 0 ? "rules" : "lease",
  };
}

/** The owner of a cached result, of which nothing else may be left. */
export function ownerOfCached(cached: CachedAttachment, facts: Facts): Owner {
  const owner = ownerNamed(cached, [], facts);
  return { ...owner, addresses: distinct([...owner.addresses, ...cached.cidrs.map(withoutPrefix)]) };
}

/** The owner of that name, or nobody in particular, taken to have this address too. */
export function ownerAt(address: string, name: OwnerName, facts: Facts): Owner {
  const owner = ownerNamed({ id: name.id, network: name.network }, [], facts);
  return {
    ...owner,
    addresses: distinct([address, ...owner.addresses]),
    removable: owner.leases.length > 0 ? "lease" : "rules",
  };
}

function ownerNamed(name: OwnerName, groups: RuleGroup[], facts: Facts): Owner {
  const { id, network } = name;
  const records = facts.recordsOf(id).filter((record) => record.network === network);
  const leases = facts.leasesOf(id).filter((lease) => isOnNetworkOf(name, lease));
  const labelled = [
    facts.recordsOf(id),
    facts.cacheOf(id),
    facts.pastOf(id),
    facts.listedAs(id).map(({ sandbox }) => sandbox),
  ];
  return {
    id,
    network,
    groups,
    records,
    leases,
    pod: labelled.flat().find(({ pod }) => pod)?.pod,
    cached: facts.cacheOf(id).filter((cached) => isOnNetworkOf(name, cached)),
    addresses: distinct([
      ...groups.flatMap(({ rules }) => rules.flatMap(({ address }) => address ?? [])),
      ...records.flatMap(addressesOf),
      ...leases.map(({ address }) => address),
    ]),
    removable: "rules",
    held: facts.isHeld(id ?? groups[0]?.target),
  };
}

/** Finds whose a group is, where its comments do not say it all. */
function identifier(groups: RuleGroup[], facts: Facts): (group: RuleGroup) => OwnerName {
  const commented = groups.flatMap(({ id, network }) => (id && network ? { id, network } : []));
  const markedBy = markReader([commented, facts.records, facts.leases, facts.cache, facts.past].flat());
  const listed = facts.listings.flatMap(({ sandboxes }) => sandboxes);
  const likelyAt = (address?: string) =>
    [facts.recordsAt(address), facts.leasesAt(address), facts.cacheAt(address), facts.evidence.calls, listed].flat();
  return (group) => {
    if (!isByPlugin(group)) return byTarget(group, markedBy(group, likelyAt(group.target))?.id, facts);
    if (group.id) return { id: group.id, network: group.network ?? networkOf(group.id, group, facts) };
    const { id = group.idPrefix, network = group.network } = markedBy(group) ?? {};
    return { id, network };
  };
}

/** For a runtime's own rules. `marked` is the container that their hash names, which need not be the one that they serve. */
function byTarget(group: RuleGroup, marked: string | undefined, facts: Facts): OwnerName {
  const shared = sharedRuleOf(group);
  const published = facts.savedPortsAt(group.target).find((each) => shared && asksFor(each, shared));
  const named = marked ?? published?.id;
  // What is not understood is never removed, so it may as well go by its target.
  const sought = shared ?? (group.doubts.length > 0 && group.target ? { address: group.target } : undefined);
  const users = sought ? usersOf(sought, facts) : [];
  const id = named && users.includes(named) ? named : (users.find(Boolean) ?? named);
  const network = facts.savedPortsAt(group.target).find((each) => each.id === id)?.network;
  return { id, network: network ?? group.network ?? networkOf(id, group, facts) };
}

function networkOf(id: string | undefined, { target, rules }: RuleGroup, facts: Facts): string | undefined {
  const attachments = attachmentsOf(id, facts);
  const [only, ...others] = distinct(attachments.map(({ network }) => network));
  const withTarget = attachments.find(({ addresses }) => addresses.includes(target ?? rules[0]?.address ?? ""));
  return withTarget?.network ?? (others.length === 0 ? only : undefined);
}

/** What each record, lease and cached result of a container says of one of its interfaces. */
export function attachmentsOf(id: string | undefined, facts: Facts) {
  return [
    ...facts.recordsOf(id).map((record) => ({ ...place(record), addresses: addressesOf(record), record })),
    ...facts.leasesOf(id).map((lease) => ({ ...place(lease), addresses: [lease.address], record: undefined })),
    ...facts
      .cacheOf(id)
      .map((cached) => ({ ...place(cached), addresses: cached.cidrs.map(withoutPrefix), record: undefined })),
  ];
}

const place = ({ network, ifname }: { network: string; ifname?: string }) => ({ network, ifname });

/** The chain hashes of which only the journal may know more: chains that name nobody, and leases whose record is gone. */
export function fingerprintsToRecall(facts: Facts): string[] {
  return [
    ...facts.evidence.rules.tables.flatMap(({ groups }) =>
      groups.filter(isByPlugin).flatMap(({ id, fingerprint }) => (!id && fingerprint) || []),
    ),
    ...facts.leases
      .filter(({ id }) => facts.recordsOf(id).length + facts.cacheOf(id).length === 0)
      .map(({ network, id }) => fingerprintOf({ id, network })),
  ];
}
