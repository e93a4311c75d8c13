// Decides what the ledger should store after a survey: new records for pods that are older than the install, which
// records and overrides have expired, and which runtimes have listed each container.

import { familyOf, withoutPrefix } from "../cni/address.ts";
import type { CachedAttachment } from "../cni/attachment.ts";
import { mappingsOf } from "../cni/ports.ts";
import { type BootStamp, secondsSince } from "../host/boot-stamp.ts";
import { distinct, indexBy } from "../host/collections.ts";
import { INITIAL_PID_NAMESPACE, type Link, type Netns } from "../netns/netns.ts";
import { type AttachmentRecord, addressesOf, type RuntimeListed } from "../store/record.ts";
import { forwardsOf } from "../writers/rules.ts";
import { isByPlugin } from "../writers/writers.ts";
import type { Claim } from "./claims.ts";
import { unread } from "./evidence.ts";
import type { Facts } from "./facts.ts";
import { holdsAddress } from "./indexes.ts";
import { attachmentsOf, hasHostPorts, type Owner } from "./owners.ts";
import type { Survey } from "./survey.ts";
import { addedAtOf } from "./witnesses/runtime.ts";

/**
 * How long a record is kept after its DEL. Runtimes repeat a DEL, and with the record the repeat need not read the
 * firewall.
 */
const DELETED_RECORD_SECONDS = 60;

/**
 * New records for running pods that have none. A record is evidence against other owners, so a pod gets one only if its
 * namespace is proven to be its own and no other record has its address.
 */
export function adoptions({ judgements, facts }: Survey): AttachmentRecord[] {
  const candidates = [
    ...facts.cache.flatMap((cached) => fromCache(cached, facts)),
    ...judgements.flatMap(({ owner }) => fromRuntime(owner, facts)),
  ];
  // Multus and the runtime above it each cache the same attachment.
  const records = [...Map.groupBy(candidates, ({ id, ifname }) => `${id} ${ifname}`).values()].flatMap(
    (duplicates) => duplicates.find(({ ports }) => ports.length > 0) ?? duplicates[0] ?? [],
  );
  const claimantsOf = indexBy(records, addressesOf);
  const isUncontested = (address: string) =>
    claimantsOf(address).length === 1 && !facts.recordsAt(address).some(facts.isActive);
  return records.filter((record) => addressesOf(record).every(isUncontested));
}

/**
 * The records whose attachment has ended and has no rules left. The survey must have read every table and judged every
 * owner. `cleared` has the IDs whose rules this sweep has removed.
 */
export function expiredRecords({ facts, judgements }: Survey, cleared: Set<string | undefined>): AttachmentRecord[] {
  const withRules = new Set(
    judgements.flatMap(({ owner }) => (hasHostPorts(owner) && !cleared.has(owner.id) ? owner.id : [])),
  );
  const withoutNetns = new Set(judgements.flatMap(({ owner, code }) => (code === "netns-gone" ? owner.records : [])));
  const isOver = (record: AttachmentRecord) => {
    // A pod that was added after the rules were read may have rules that the survey does not show.
    if (withRules.has(record.id) || addedAtOf(record, facts) >= facts.now.uptime) return false;
    if (!record.deleted) return !facts.isActive(record) || withoutNetns.has(record);
    return secondsSince(record.deleted, facts.now) > DELETED_RECORD_SECONDS && !facts.linkOf(record);
  };
  // A record from another network namespace expires once that namespace is certainly gone.
  const isNodeGone = ({ hostNamespace }: AttachmentRecord) =>
    facts.view?.pidNamespace === INITIAL_PID_NAMESPACE &&
    !facts.view.blindSpot &&
    !facts.namespaces.some(({ inode }) => inode === hostNamespace);
  return [...facts.records.filter(isOver), ...facts.elsewhere.filter(isNodeGone)];
}

/** A hold, or the note of a forced `gc`, expires after a reboot once its container is no owner and has no lease. */
export function isOverrideExpired(override: BootStamp & { id: string }, { facts, judgements }: Survey): boolean {
  const isLeft = judgements.some(({ owner }) => owner.id === override.id) || facts.leasesOf(override.id).length > 0;
  return override.boot !== facts.now.boot && !isLeft;
}

/**
 * Which runtimes have listed each recorded container since its ADD. Undefined if that adds nothing to what is stored.
 */
export function newListings(
  facts: Facts,
  records: AttachmentRecord[],
  answeredBy: number,
): RuntimeListed[] | undefined {
  const known: RuntimeListed[] = [];
  const fresh: RuntimeListed[] = [];
  for (const [id, ownRecords] of Map.groupBy(records, (record) => record.id)) {
    const addedAt = Math.max(...ownRecords.map((record) => addedAtOf(record, facts)));
    const valid = facts.earlierListingsOf(id).filter(({ uptime }) => uptime >= addedAt);
    known.push(...valid);
    for (const { runtime } of facts.listedAs(id)) {
      const { socket, uptime } = runtime;
      if (uptime >= addedAt && !valid.some((sighting) => sighting.socket === socket))
        fresh.push({ id, socket, uptime, answeredBy });
    }
  }
  return fresh.length > 0 ? [...known, ...fresh] : undefined;
}

/** Whether the claim is proven, its namespace is visible, and the interface has no record and is not being added. */
const isAdoptable = ({ id, isProven, netns }: Claim, ifname: string, facts: Facts) =>
  isProven &&
  netns.inode !== undefined &&
  !unread(facts.evidence, "ledger") &&
  !facts.whySealed(id) &&
  facts.addsOf(id).length === 0 &&
  !facts.recordsOf(id).some((record) => record.ifname === ifname);

function fromCache(cached: CachedAttachment, facts: Facts): AttachmentRecord[] {
  const claim = facts
    .claimsBy(cached.id)
    .find((each) => each.cached === cached && isAdoptable(each, cached.ifname, facts));
  const link = claim?.netns.hostLinks.find(({ name }) => name === cached.hostLink);
  // The result may be from before a restart, so the namespace must have one of its addresses. The exception is a
  // virtual machine or gVisor sandbox, whose namespace has no address at all.
  const isGuest = link !== undefined && claim?.netns.addresses.length === 0;
  const holdsCachedAddress = cached.cidrs.some((cidr) => claim && holdsAddress(claim.netns, withoutPrefix(cidr)));
  const isCurrent = (link !== undefined || !cached.hostLink) && (holdsCachedAddress || isGuest);
  return claim && isCurrent ? [recordOf(cached, claim.netns, link, facts)] : [];
}

/**
 * Adopts a running container that has no cached result. Its leases give the interface, and its rules give the ports.
 */
function fromRuntime({ id, network, leases, groups }: Owner, facts: Facts): AttachmentRecord[] {
  const listed = facts.listedAs(id).find(({ sandbox }) => sandbox.state === "running");
  if (!id || !network || !listed || facts.cacheOf(id).length > 0) return [];
  const { pod, criSandbox } = listed.sandbox;
  return [...Map.groupBy(leases, ({ ifname }) => ifname ?? "eth0")].flatMap(([ifname, ownLeases]) => {
    const claim = facts
      .claimsBy(id)
      .find((each) => each.lease && ownLeases.includes(each.lease) && isAdoptable(each, ifname, facts));
    if (!claim) return [];
    // A lease may be left from before a restart of the container.
    const addresses = ownLeases.map(({ address }) => address).filter((address) => holdsAddress(claim.netns, address));
    const cidrs = addresses.map((address) => `${address}/${familyOf(address) === "ipv4" ? 32 : 128}`);
    const mappings = mappingsOf(
      forwardsOf(groups.filter(isByPlugin)).filter(({ address }) => addresses.includes(address)),
    );
    // If there is a second interface, such as a macvlan, we cannot tell which of the two a veth belongs to. A second
    // interface without a lease shows only by its address.
    const isOnlyInterface =
      attachmentsOf(id, facts).every((each) => (each.ifname ?? "eth0") === ifname) &&
      distinct(claim.netns.addresses.map(({ linkIndex }) => linkIndex)).length === 1;
    const [link, ...more] = isOnlyInterface ? claim.netns.hostLinks : [];
    return recordOf(
      { id, network, ifname, pod, criSandbox, cidrs, mappings },
      claim.netns,
      more.length === 0 ? link : undefined,
      facts,
    );
  });
}

function recordOf(
  attachment: Omit<CachedAttachment, "writtenMs">,
  netns: Netns,
  link: Link | undefined,
  facts: Facts,
): AttachmentRecord {
  const { id, ifname, network, pod, criSandbox, cidrs, mappings, sandboxPath } = attachment;
  return {
    id,
    ifname,
    network,
    pod,
    criSandbox,
    addresses: cidrs,
    replaced: [],
    ports: mappings,
    netns: { path: sandboxPath ?? netns.mounts[0], inode: netns.inode, birth: netns.births[0], cookie: netns.cookie },
    link: link && { name: link.name, index: link.index },
    ...facts.now,
    origin: "adoption",
  };
}
