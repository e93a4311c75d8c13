// Works out which container each network namespace belongs to.

import { withoutPrefix } from "../cni/address.ts";
import type { CachedAttachment, DatedLease } from "../cni/attachment.ts";
import { uptimeAt } from "../host/boot-stamp.ts";
import { distinct, indexBy } from "../host/collections.ts";
import { type InterfaceAddress, isNested, type Netns, pidInPath, portOn } from "../netns/netns.ts";
import type { AttachmentRecord } from "../store/record.ts";
import type { BridgeEndpoint } from "../writers/published.ts";
import type { SavedPorts } from "../writers/rules.ts";
import { holdsAddress, type Indexes } from "./indexes.ts";

/** The clocks of files, processes and addresses each tick a hundred times a second. */
const CLOCK_SLACK_SECONDS = 0.03;

/** A runtime that assigns addresses itself saves the container's ports within this time of assigning them. */
const SETUP_SECONDS = 10;

/**
 * A sign that a namespace belongs to a container. Any claim can keep that container live, but only a proven claim is
 * evidence against other containers.
 */
export interface Claim {
  id: string;
  netns: Netns;
  isProven: boolean;
  /** The record, cached result or lease that the claim rests on, if any. */
  record?: AttachmentRecord;
  cached?: CachedAttachment;
  lease?: DatedLease;
}

export interface Claims {
  claimsBy(id?: string): Claim[];
  /** The container that this namespace is proven to belong to, unless that is `id`. */
  otherContainerIn(netns: Netns, id?: string): string | undefined;
}

type NamespaceIndexes = Indexes &
  Record<"withInode" | "behindLink" | "withProcess", (key?: number) => Netns[]> & {
    mountedAt(path: string): Netns[];
  };

export function claimsOf(facts: Indexes): Claims {
  const lookup = {
    ...facts,
    withInode: indexBy(facts.namespaces, ({ inode }) => [inode]),
    behindLink: indexBy(facts.namespaces, ({ hostLinks }) => hostLinks.map(({ index }) => index)),
    mountedAt: indexBy(facts.namespaces, ({ mounts }) => mounts.map(underRun)),
    withProcess: indexBy(facts.namespaces, ({ pids }) => pids),
  };
  // The most reliable kind of claim comes first. Once one kind has proven whose a namespace is, later kinds cannot
  // claim it for another container.
  const claimsByKind = [
    facts.records.flatMap((record) => byRecord(record, lookup)),
    (facts.view?.runningAdds ?? []).flatMap(({ id, inode }) =>
      lookup.withInode(inode).map((netns) => ({ id, netns, isProven: true })),
    ),
    facts.cache.flatMap((cached) => byCachedResult(cached, lookup)),
    facts.leases.flatMap((lease) => byLease(lease, lookup)),
    facts.savedPorts.flatMap((saved) => bySavedPorts(saved, lookup)),
    facts.namespaces.flatMap((netns) => (netns.containerId ? { id: netns.containerId, netns, isProven: true } : [])),
    facts.endpoints.flatMap((endpoint) => byEndpoint(endpoint, lookup)),
    byRules(lookup),
  ];
  const provenIds = new Map<Netns, string[]>();
  const provenNetns = new Map<string, Netns>();
  const weighed = claimsByKind.flatMap((kind) => {
    // A container has one namespace, so a later kind cannot prove that it has a second.
    const claims = kind.map((claim) =>
      (provenNetns.get(claim.id) ?? claim.netns) === claim.netns ? claim : { ...claim, isProven: false },
    );
    for (const { id, netns } of claims.filter(({ isProven, netns }) => isProven && !provenIds.has(netns))) {
      provenIds.set(netns, [...(provenIds.get(netns) ?? []), id]);
      provenNetns.set(id, netns);
    }
    return claims;
  });
  const claims = weighed.filter(({ id, netns }) => provenIds.get(netns)?.includes(id) ?? true);

  return {
    claimsBy: indexBy<Claim, string>(claims, ({ id }) => [id]),
    otherContainerIn(netns, id) {
      const ids = provenIds.get(netns);
      return id !== undefined && ids?.includes(id) ? undefined : ids?.[0];
    },
  };
}

/** The recorded namespaces that no veth identifies. The search must read their cookie and birth time. */
export const netnsToIdentify = ({ records, now, linkOf }: Indexes): AttachmentRecord["netns"][] =>
  records
    .filter((record) => record.boot === now.boot && linkOf(record)?.peerNetnsId === undefined)
    .map(({ netns }) => netns);

const underRun = (path: string) => path.replace(/^\/var\/run\//, "/run/");

/** The namespaces that a CNI_NETNS path leads to: `/proc/PID/ns/net`, or a mount. */
function namespacesAt(path: string | undefined, lookup: NamespaceIndexes): Netns[] {
  const pid = pidInPath(path ?? "");
  return pid ? lookup.withProcess(pid) : lookup.mountedAt(underRun(path ?? ""));
}

function byRecord(record: AttachmentRecord, lookup: NamespaceIndexes): Claim[] {
  if (record.boot !== lookup.now.boot) return [];
  const claim = (netns: Netns, isProven: boolean) => ({ id: record.id, netns, isProven, record });
  const sameInode = lookup.withInode(record.netns.inode);
  const link = lookup.linkOf(record);
  // A veth is deleted with its namespace, so while the recorded veth exists, no other namespace can have that inode.
  if (link?.peerNetnsId !== undefined) {
    const [peer = sameInode[0]] = lookup.behindLink(link.index);
    return distinct([...(peer ? [peer] : []), ...sameInode]).map((netns) => claim(netns, netns === peer));
  }
  // Without a veth, any later namespace may have reused the inode, so more is needed to tell the two apart.
  return sameInode.flatMap((netns) => {
    const { path = "", birth, cookie } = record.netns;
    if (cookie && netns.cookie) return cookie === netns.cookie ? claim(netns, true) : [];
    const isBeingServed = lookup.callsOf(record.id).some((call) => call.verb !== "DEL" && call.record === record);
    if (isBeingServed || (birth && netns.births.includes(birth))) return claim(netns, true);
    if (!lookup.view || !lookup.isActive(record)) return [];
    const hasInterface = netns.unreadable !== undefined || netns.hostLinks.length + netns.kinds.length > 0;
    const isLikely = hasInterface || lookup.mountedAt(underRun(path)).includes(netns);
    return isLikely ? claim(netns, false) : [];
  });
}

/**
 * Link names and paths are both reused, so a proof needs two signs. One is the result's link or path. The other is the
 * second of those two, a lease, or a runtime that lists the container as running.
 */
function byCachedResult(cached: CachedAttachment, lookup: NamespaceIndexes): Claim[] {
  const { id, hostLink, sandboxPath } = cached;
  const byLink = lookup.linksNamed(hostLink).flatMap(({ index }) => lookup.behindLink(index));
  const byPath = namespacesAt(sandboxPath, lookup);
  const isRunning = lookup.listedAs(id).some(({ sandbox }) => sandbox.state === "running");
  const byAddress = cached.cidrs.flatMap((cidr) => lookup.unnestedHoldersOf(withoutPrefix(cidr)));
  const needsLinkOrAddress = hostLink !== undefined || pidInPath(sandboxPath ?? "") !== undefined;
  return distinct([...byLink, ...byPath, ...byAddress]).map((netns) => {
    // A lease that is newer than the result is from a restart of the container, which has another namespace.
    const hasLease = lookup
      .leasesOf(id)
      .some(({ address, writtenMs }) => writtenMs <= cached.writtenMs && holdsAddress(netns, address));
    const matches = [byLink, byPath].filter((found) => found.includes(netns)).length;
    // A restarting container is listed as running while its old result names a PID that may have been reused. A
    // namespace that is newer than the result cannot be the one that the result means.
    const isNewer = (netns.bornAt ?? 0) > uptimeAt(cached.writtenMs, lookup.now) + CLOCK_SLACK_SECONDS;
    // A process in an older namespace can get that PID too, but that namespace has neither the result's link nor its
    // address.
    const isForeign = needsLinkOrAddress && !byLink.includes(netns) && !byAddress.includes(netns);
    const isConfirmed = hasLease || (isRunning && !isNewer && !isForeign);
    return { id, netns, cached, isProven: matches === 2 || (matches === 1 && isConfirmed) };
  });
}

/**
 * A lease may be a dead container's, so by itself it proves nothing. But an ADD writes its lease after the namespace is
 * created and before the address is assigned, so a lease written between those two moments belongs to this namespace.
 */
function byLease(lease: DatedLease, lookup: NamespaceIndexes): Claim[] {
  const writtenAt = uptimeAt(lease.writtenMs, lookup.now);
  const claims = lookup.holdersOf(lease.address).map((netns) => {
    const { bornAt = Number.POSITIVE_INFINITY } = netns;
    const isInSpan = ({ address, assignedAt }: InterfaceAddress) =>
      address === lease.address &&
      bornAt - CLOCK_SLACK_SECONDS <= writtenAt &&
      writtenAt <= assignedAt + CLOCK_SLACK_SECONDS;
    return { id: lease.id, netns, lease, isProven: netns.addresses.some(isInSpan) };
  });
  // A lease is written for one namespace, so if it fits two, it proves neither.
  const isAmbiguous = claims.filter(({ isProven }) => isProven).length > 1;
  return claims
    .filter(({ netns, isProven }) => isProven || !isNested(netns))
    .map((claim) => (isAmbiguous ? { ...claim, isProven: false } : claim));
}

/**
 * A file of saved ports outlives its container. So it belongs to the namespace that has its address only if it is the
 * newest file for that address, and was written just after the address was assigned.
 */
function bySavedPorts(saved: SavedPorts, lookup: NamespaceIndexes): Claim[] {
  const writtenAt = uptimeAt(saved.writtenMs, lookup.now);
  return saved.addresses.flatMap((address) => {
    const [netns, ...others] = lookup.unnestedHoldersOf(address);
    const delay = writtenAt - (netns?.addresses.find((held) => held.address === address)?.assignedAt ?? Number.NaN);
    const isOwn = lookup.savedPortsAt(address)[0] === saved && -CLOCK_SLACK_SECONDS <= delay && delay <= SETUP_SECONDS;
    return netns && isOwn && others.length === 0 ? { id: saved.id, netns, isProven: true } : [];
  });
}

/** A running container is in the namespace that has its endpoint's address on its endpoint's bridge. */
function byEndpoint({ id, bridge, addresses, mappings }: BridgeEndpoint, lookup: NamespaceIndexes): Claim[] {
  const [link] = mappings ? lookup.linksNamed(bridge) : [];
  return distinct(addresses.flatMap(lookup.holdersOf))
    .filter((netns) => portOn(link, netns))
    .map((netns) => ({ id, netns, isProven: true }));
}

/** A rule that names a container and leads to a namespace's address is a claim, but never a proof. */
function byRules({ evidence, view, unnestedHoldersOf }: NamespaceIndexes): Claim[] {
  const groups = view ? evidence.rules.tables.flatMap((table) => table.groups) : [];
  return groups.flatMap(({ id, rules }) =>
    distinct(rules.flatMap(({ address }) => unnestedHoldersOf(address))).flatMap((netns) =>
      id ? { id, netns, isProven: false } : [],
    ),
  );
}
