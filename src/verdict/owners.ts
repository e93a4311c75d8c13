// Sorts rules, records and leases by the container and network that they belong to.

import { withoutPrefix } from "../cni/address.ts";
import type { CachedAttachment, DatedLease } from "../cni/attachment.ts";
import { describePod, type Pod } from "../cni/names.ts";
import type { HostPort, PortMapping } from "../cni/ports.ts";
import { fingerprintOf } from "../cni/rule-names.ts";
import { distinct, distinctBy } from "../host/collections.ts";
import { shortId } from "../host/text.ts";
import { type AttachmentRecord, addressesOf } from "../store/record.ts";
import type { RuleGroup } from "../writers/rules.ts";
import { forwardsOf } from "../writers/rules.ts";
import { fingerprintReader, isByDaemon, isByPlugin } from "../writers/writers.ts";
import type { Facts } from "./facts.ts";
import type { Removal } from "./removal.ts";
import { asksFor, sharedRuleOf, usersOf } from "./targets.ts";
import { askDaemon, publisherOf } from "./witnesses/daemon.ts";

/** One container on one network, with all that the node keeps for it. */
export interface Owner {
  /** Undefined if nothing ties the rules to a container. */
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
  /** Its host ports: those of its rules, or without a rule those that its runtime has given it. */
  ports: HostPort[];
  /** What a removal would take: its rules, or else only its leases, or nothing. */
  removable: "rules" | "lease" | "nothing";
  /** `ledger undo` has put a hold on it, so sweeps leave it alone. */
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

/** With `withLeases`, a container that has only a lease is an owner too. */
export function assembleOwners(facts: Facts, withLeases: boolean): Owner[] {
  const entries = new Map<string, { name: OwnerName; groups: RuleGroup[] }>();
  const entryFor = ({ id, network }: OwnerName, key = `${network} ${id}`) => {
    const entry = entries.get(key) ?? { name: { id, network }, groups: [] };
    entries.set(key, entry);
    return entry;
  };
  const groups = facts.evidence.rules.tables.flatMap((table) => table.groups);
  const ownerOfGroup = ownerFinder(groups, facts);
  for (const group of groups) {
    const name = ownerOfGroup(group);
    // A daemon speaks about each rule, so rules to one address are one owner's only if it says the same of them.
    const answer = !name.id && isByDaemon(group) ? askDaemon(group, facts).code : "";
    entryFor(name, name.id ? undefined : `${group.target ?? group.fingerprint} ${answer}`).groups.push(group);
  }
  const withRules = new Set([...entries.values()].map(({ name }) => name.id));
  for (const endpoint of distinctBy(facts.endpoints, ({ id }) => id))
    if (endpoint.mappings?.length && !withRules.has(endpoint.id)) entryFor(endpoint);
  for (const record of facts.records) if (!record.deleted) entryFor(record);
  if (withLeases) for (const lease of facts.leases) entryFor(lease);

  return [...entries.values()].map(({ name, groups }) => {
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
    // The removed leases show which interfaces the owner had.
    leases: [...owner.leases, ...leases],
    addresses: distinct([...addresses, ...owner.addresses]),
    removable: tables.length > 0 ? "rules" : "lease",
  };
}

/** The owner of a cached result. The result may be all that is left of it. */
export function ownerOfCached(cached: CachedAttachment, facts: Facts): Owner {
  const owner = ownerNamed(cached, [], facts);
  return { ...owner, addresses: distinct([...owner.addresses, ...cached.cidrs.map(withoutPrefix)]) };
}

/** The named owner, with this address added to its own. An empty name gives an anonymous owner of the address. */
export function ownerAt(address: string, name: OwnerName, facts: Facts): Owner {
  const owner = ownerNamed({ id: name.id, network: name.network }, [], facts);
  return {
    ...owner,
    addresses: distinct([address, ...owner.addresses]),
    removable: owner.leases.length > 0 ? "lease" : "rules",
  };
}

/**
 * The interface that each record, lease and cached result of a container describes. An interface can appear more than
 * once.
 */
export function attachmentsOf(id: string | undefined, facts: Facts) {
  const place = ({ network, ifname }: { network: string; ifname?: string }) => ({ network, ifname });
  return [
    ...facts.recordsOf(id).map((record) => ({ ...place(record), addresses: addressesOf(record), record })),
    ...facts.leasesOf(id).map((lease) => ({ ...place(lease), addresses: [lease.address], record: undefined })),
    ...facts
      .cacheOf(id)
      .map((cached) => ({ ...place(cached), addresses: cached.cidrs.map(withoutPrefix), record: undefined })),
  ];
}

/**
 * The chain hashes to look up in the journal: those of chains that name no container, and those of leases that have
 * neither a record nor a cached result.
 */
export function fingerprintsToLookUp(facts: Facts): string[] {
  return [
    ...facts.evidence.rules.tables.flatMap(({ groups }) =>
      groups.filter(isByPlugin).flatMap(({ id, fingerprint }) => (!id && fingerprint) || []),
    ),
    ...facts.leases
      .filter(({ id }) => facts.recordsOf(id).length + facts.cacheOf(id).length === 0)
      .map(({ network, id }) => fingerprintOf({ id, network })),
  ];
}

/** Prefers a source that has the pod's UID, which an Event needs. */
export function podOf(id: string | undefined, facts: Facts): Pod | undefined {
  const pods = [
    ...facts.recordsOf(id),
    ...facts.cacheOf(id),
    ...facts.pastOf(id),
    ...facts.listedAs(id).map(({ sandbox }) => sandbox),
    ...facts.endpointsOf(id),
    ...facts.namesOf(id),
  ].flatMap(({ pod }) => pod ?? []);
  return pods.find(({ uid }) => uid) ?? pods[0];
}

/** The ports that a container's runtime has saved or publishes for it. */
export const runtimePortsOf = (id: string | undefined, facts: Facts): PortMapping[] =>
  [...facts.savedPortsOf(id), ...facts.endpointsOf(id)].flatMap(({ mappings = [] }) => mappings);

function ownerNamed(name: OwnerName, groups: RuleGroup[], facts: Facts): Owner {
  const { id, network } = name;
  const records = facts.recordsOf(id).filter((record) => record.network === network);
  const leases = facts.leasesOf(id).filter((lease) => isOnNetworkOf(name, lease));
  return {
    id,
    network,
    groups,
    records,
    leases,
    pod: podOf(id, facts),
    cached: facts.cacheOf(id).filter((cached) => isOnNetworkOf(name, cached)),
    addresses: distinct([
      ...groups.flatMap(({ rules }) => rules.flatMap(({ address }) => address ?? [])),
      ...records.flatMap(addressesOf),
      ...leases.map(({ address }) => address),
    ]),
    ports: groups.length > 0 ? forwardsOf(groups) : runtimePortsOf(id, facts),
    removable: "rules",
    held: facts.isHeld(id ?? groups[0]?.target),
  };
}

/** Returns a function that names a group's owner. If the rules' comments do not, it uses their hash or their target. */
function ownerFinder(groups: RuleGroup[], facts: Facts): (group: RuleGroup) => OwnerName {
  const commented = groups.flatMap(({ id, network }) => (id && network ? { id, network } : []));
  const markedBy = fingerprintReader([commented, facts.records, facts.leases, facts.cache, facts.past].flat());
  const listed = facts.listings.flatMap(({ sandboxes }) => sandboxes);
  const likelyAt = (address?: string) =>
    [facts.recordsAt(address), facts.leasesAt(address), facts.cacheAt(address), facts.evidence.calls, listed].flat();
  return (group) => {
    if (isByDaemon(group)) return publisherOf(group, facts) ?? {};
    if (!isByPlugin(group)) return byTarget(group, markedBy(group, likelyAt(group.target))?.id, facts);
    if (group.id) return { id: group.id, network: group.network ?? networkOf(group.id, group, facts) };
    const { id = group.idPrefix, network = group.network } = markedBy(group) ?? {};
    return { id, network };
  };
}

/**
 * Names the owner of rules that a runtime wrote. `marked` is the container that their hash names, which may not be the
 * container that they serve.
 */
function byTarget(group: RuleGroup, marked: string | undefined, facts: Facts): OwnerName {
  const shared = sharedRuleOf(group);
  const savedPorts = facts.savedPortsAt(group.target).find((saved) => shared && asksFor(saved, shared));
  const named = marked ?? savedPorts?.id;
  // A group that is not understood is never removed, so it is safe to find its owner by its target alone.
  const sought = shared ?? (group.doubts.length > 0 && group.target ? { address: group.target } : undefined);
  const users = sought ? usersOf(sought, facts) : [];
  const id = named && users.includes(named) ? named : (users.find(Boolean) ?? named);
  const network = facts.savedPortsAt(group.target).find((saved) => saved.id === id)?.network;
  return { id, network: network ?? group.network ?? networkOf(id, group, facts) };
}

function networkOf(id: string | undefined, { target, rules }: RuleGroup, facts: Facts): string | undefined {
  const attachments = attachmentsOf(id, facts);
  const [only, ...others] = distinct(attachments.map(({ network }) => network));
  const withTarget = attachments.find(({ addresses }) => addresses.includes(target ?? rules[0]?.address ?? ""));
  return withTarget?.network ?? (others.length === 0 ? only : undefined);
}
