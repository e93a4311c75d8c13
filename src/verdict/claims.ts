// Which container a network namespace belongs to.

import { withoutPrefix } from "../cni/address.ts";
import type { CachedAttachment, DatedLease } from "../cni/attachment.ts";
import { uptimeAt } from "../host/boot-stamp.ts";
import { distinct, indexBy } from "../host/collections.ts";
import { type InterfaceAddress, type Netns, pidInPath } from "../netns/netns.ts";
import type { AttachmentRecord } from "../store/record.ts";
import type { SavedPorts } from "../writers/rules.ts";
import { holdsAddress, type Indexes } from "./indexes.ts";

/** A sign that a namespace is a container's. Any claim can give the container life. Only a proven one speaks against others. */
export interface Claim {
  id: string;
  netns: Netns;
  isProven: boolean;
  /** What makes the claim. */
  record?: AttachmentRecord;
  cached?: CachedAttachment;
  lease?: DatedLease;
}

/** The clocks of files, processes and addresses each tick a hundred times a second. */
const CLOCK_SLACK_SECONDS = 0.03;

export interface Claims {
  claimsBy(id?: string): Claim[];
  /** The container that this namespace is proven to belong to, unless that is the one named. */
  otherContainerIn(netns: Netns, id?: string): string | undefined;
}

export function claimsOf(facts: Indexes): Claims {
  const look = {
    ...facts,
    numbered: indexBy(facts.namespaces, ({ inode }) => [inode]),
    behind: indexBy(facts.namespaces, ({ hostLinks }) => hostLinks.map(({ index }) => index)),
    mountedAt: indexBy(facts.namespaces, ({ mounts }) => mounts.map(underRun)),
    withProcess: indexBy(facts.namespaces, ({ pids }) => pids),
  };
  // From the surest kind down. Once a kind has proven whose a namespace is, the lesser ones cannot claim it for another.
  const kinds = [
    facts.records.flatMap((record) => byRecord(record, look)),
    (facts.view?.runningAdds ?? []).flatMap(({ id, inode }) =>
      look.numbered(inode).map((netns) => ({ id, netns, isProven: true })),
    ),
    facts.cache.flatMap((cached) => byCachedResult(cached, look)),
    facts.leases.flatMap((lease) => byLease(lease, look)),
    facts.savedPorts.flatMap((saved) => bySavedPorts(saved, look)),
    facts.namespaces.flatMap((netns) => (netns.containerId ? { id: netns.containerId, netns, isProven: true } : [])),
    byRules(look),
  ];
  const provenIds = new Map<Netns, string[]>();
  const homes = new Map<string, Netns>();
  const weighed = kinds.flatMap((kind) => {
    // A container has one namespace, so neither can they prove a second one for it.
    const claims = kind.map((claim) =>
      (homes.get(claim.id) ?? claim.netns) === claim.netns ? claim : { ...claim, isProven: false },
    );
    for (const { id, netns } of claims.filter(({ isProven, netns }) => isProven && !provenIds.has(netns))) {
      provenIds.set(netns, [...(provenIds.get(netns) ?? []), id]);
      homes.set(id, netns);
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

type NamespaceIndexes = Indexes &
  Record<"numbered" | "behind" | "withProcess", (key?: number) => Netns[]> & {
    mountedAt(path: string): Netns[];
  };

const underRun = (path: string) => path.replace(/^\/var\/run\//, "/run/");

function at(path: string | undefined, look: NamespaceIndexes): Netns[] {
  const pid = pidInPath(path ?? "");
  return pid ? look.withProcess(pid) : look.mountedAt(underRun(path ?? ""));
}

function byRecord(record: AttachmentRecord, look: NamespaceIndexes): Claim[] {
  if (record.boot !== look.now.boot) return [];
  const claim = (netns: Netns, isProven: boolean) => ({ id: record.id, netns, isProven, record });
  const sameInode = look.numbered(record.netns.inode);
  const link = look.linkOf(record);
  // A veth dies with its namespace, so while the recorded one exists, no other namespace can have that inode.
  if (link?.peerNetnsId !== undefined) {
    const [peer = sameInode[0]] = look.behind(link.index);
    return distinct([...(peer ? [peer] : []), ...sameInode]).map((netns) => claim(netns, netns === peer));
  }
  // Otherwise the next namespace of any kind may have it, and it takes more to tell the two apart.
  return sameInode.flatMap((netns) => {
    const { path = "", birth, cookie } = record.netns;
    if (cookie && netns.cookie) return cookie === netns.cookie ? claim(netns, true) : [];
    const isBeingServed = look.callsOf(record.id).some((call) => call.verb !== "DEL" && call.record === record);
    if (isBeingServed || (birth && netns.births.includes(birth))) return claim(netns, true);
    if (!look.view || !look.isActive(record)) return [];
    const hasInterface = netns.unreadable !== undefined || netns.hostLinks.length + netns.kinds.length > 0;
    const isLikely = hasInterface || look.mountedAt(underRun(path)).includes(netns);
    return isLikely ? claim(netns, false) : [];
  });
}

/** The recorded namespaces that no veth identifies, whose cookie and birth the search should read. */
export const netnsToIdentify = ({ records, now, linkOf }: Indexes): AttachmentRecord["netns"][] =>
  records
    .filter((record) => record.boot === now.boot && linkOf(record)?.peerNetnsId === undefined)
    .map(({ netns }) => netns);

/** Link names and paths are both used again, so it takes two signs, one of which points at the namespace. */
function byCachedResult(cached: CachedAttachment, look: NamespaceIndexes): Claim[] {
  const { id, hostLink, sandboxPath } = cached;
  const byLink = look.linksNamed(hostLink).flatMap(({ index }) => look.behind(index));
  const byPath = at(sandboxPath, look);
  const isRunning = look.listedAs(id).some(({ sandbox }) => sandbox.state === "running");
  const byAddress = cached.cidrs
    .flatMap((cidr) => look.holdersOf(withoutPrefix(cidr)))
    .filter((netns) => !isNested(netns));
  return distinct([...byLink, ...byPath, ...byAddress]).map((netns) => {
    // A lease that is newer than the result is of a later life of the ID, whose namespace is another.
    const hasLease = look
      .leasesOf(id)
      .some(({ address, writtenMs }) => writtenMs <= cached.writtenMs && holdsAddress(netns, address));
    const pointers = [byLink, byPath].filter((found) => found.includes(netns)).length;
    // A container that restarts is listed as running while its old result names a PID that may be another's by now.
    const isNewer = (netns.bornAt ?? 0) > uptimeAt(cached.writtenMs, look.now) + CLOCK_SLACK_SECONDS;
    // An older namespace can get that PID too, but then it has neither the result's link nor its address.
    const isForeign = hostLink !== undefined && !byLink.includes(netns) && !byAddress.includes(netns);
    const isVouchedFor = hasLease || (isRunning && !isNewer && !isForeign);
    return { id, netns, cached, isProven: pointers === 2 || (pointers === 1 && isVouchedFor) };
  });
}

/**
 * A lease may be a dead container's, so by itself it proves nothing. But an ADD writes its lease after the namespace is
 * made and before the address is set, so one that was written between those two moments is this namespace's.
 */
function byLease(lease: DatedLease, look: NamespaceIndexes): Claim[] {
  const writtenAt = uptimeAt(lease.writtenMs, look.now);
  const claims = look.holdersOf(lease.address).map((netns) => {
    const { bornAt = Number.POSITIVE_INFINITY } = netns;
    const isInSpan = ({ address, assignedAt }: InterfaceAddress) =>
      address === lease.address &&
      bornAt - CLOCK_SLACK_SECONDS <= writtenAt &&
      writtenAt <= assignedAt + CLOCK_SLACK_SECONDS;
    return { id: lease.id, netns, lease, isProven: netns.addresses.some(isInSpan) };
  });
  // One lease was written for one namespace, so where it fits two, it proves neither.
  const isAmbiguous = claims.filter(({ isProven }) => isProven).length > 1;
  return claims
    .filter(({ netns, isProven }) => isProven || !isNested(netns))
    .map((claim) => (isAmbiguous ? { ...claim, isProven: false } : claim));
}

/** A runtime that gives out addresses itself writes its file within this time of setting them. */
const SETUP_SECONDS = 10;

/** The file outlives its container, so it is the namespace's only if it is the newest for the address, and just as old as that. */
function bySavedPorts(saved: SavedPorts, look: NamespaceIndexes): Claim[] {
  const writtenAt = uptimeAt(saved.writtenMs, look.now);
  return saved.addresses.flatMap((address) => {
    const [netns, ...others] = look.holdersOf(address).filter((each) => !isNested(each));
    const age = writtenAt - (netns?.addresses.find((held) => held.address === address)?.assignedAt ?? Number.NaN);
    const isOwn = look.savedPortsAt(address)[0] === saved && -CLOCK_SLACK_SECONDS <= age && age <= SETUP_SECONDS;
    return netns && isOwn && others.length === 0 ? { id: saved.id, netns, isProven: true } : [];
  });
}

function byRules({ evidence, view, holdersOf }: NamespaceIndexes): Claim[] {
  const groups = view ? evidence.rules.tables.flatMap((table) => table.groups) : [];
  return groups.flatMap(({ id, rules }) =>
    distinct(rules.flatMap(({ address }) => holdersOf(address))).flatMap((netns) =>
      id && !isNested(netns) ? { id, netns, isProven: false } : [],
    ),
  );
}

/** All its veths end elsewhere, so it is a nested cluster's, whose pods may have the same addresses as ours. */
export const isNested = ({ hostLinks, kinds }: Netns): boolean =>
  hostLinks.length === 0 && kinds.includes("veth") && kinds.every((kind) => kind === "veth" || kind === "bridge");
