// Records for pods that are older than the install. A record speaks against other owners, so only a proven claim earns one.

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

export function adoptions({ judgements, facts }: Survey): AttachmentRecord[] {
  const candidates = [
    ...facts.cache.flatMap((cached) => fromCache(cached, facts)),
    ...judgements.flatMap(({ owner }) => fromRuntime(owner, facts)),
  ];
  // Multus and the runtime above it each cache the same attachment.
  const records = [...Map.groupBy(candidates, ({ id, ifname }) => `${id} ${ifname}`).values()].flatMap(
    (twins) => twins.find(({ ports }) => ports.length > 0) ?? twins[0] ?? [],
  );
  const claimantsOf = indexBy(records, addressesOf);
  const isUncontested = (address: string) =>
    claimantsOf(address).length === 1 && !facts.recordsAt(address).some(facts.isActive);
  return records.filter((record) => addressesOf(record).every(isUncontested));
}

/** Whether a claim is proven, leads to a namespace that we see, and is for an interface that has no record and is not being added. */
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
  // The result may be of an earlier life of the ID. Only a guest's namespace shows no address by which to tell.
  const isGuest = link !== undefined && claim?.netns.addresses.length === 0;
  const holdsOne = cached.cidrs.some((cidr) => claim && holdsAddress(claim.netns, withoutPrefix(cidr)));
  const isThere = (link !== undefined || !cached.hostLink) && (holdsOne || isGuest);
  return claim && isThere ? [recordOf(cached, claim.netns, link, facts)] : [];
}

/** Without a cached result: a running container whose lease gives the interface, and whose rules give the ports. */
function fromRuntime({ id, network, leases, groups }: Owner, facts: Facts): AttachmentRecord[] {
  const listed = facts.listedAs(id).find(({ sandbox }) => sandbox.state === "running");
  if (!id || !network || !listed || facts.cacheOf(id).length > 0) return [];
  const { pod, criSandbox } = listed.sandbox;
  return [...Map.groupBy(leases, ({ ifname }) => ifname ?? "eth0")].flatMap(([ifname, own]) => {
    const claim = facts
      .claimsBy(id)
      .find((each) => each.lease && own.includes(each.lease) && isAdoptable(each, ifname, facts));
    if (!claim) return [];
    // A lease may be left from an earlier life of the ID.
    const addresses = own.map(({ address }) => address).filter((address) => holdsAddress(claim.netns, address));
    const cidrs = addresses.map((address) => `${address}/${familyOf(address) === "ipv4" ? 32 : 128}`);
    const mappings = mappingsOf(
      forwardsOf(groups.filter(isByPlugin)).filter(({ address }) => addresses.includes(address)),
    );
    // Beside a second interface, such as a macvlan, we cannot tell which of the two a veth belongs to. One without
    // a lease shows only by its address.
    const isAlone =
      attachmentsOf(id, facts).every((each) => (each.ifname ?? "eth0") === ifname) &&
      distinct(claim.netns.addresses.map(({ linkIndex }) => linkIndex)).length === 1;
    const [link, ...more] = isAlone ? claim.netns.hostLinks : [];
    return recordOf(
      { id, network, ifname, pod, criSandbox, cidrs, mappings },
      claim.netns,
      more.length === 0 ? link : undefined,
      facts,
    );
  });
}

function recordOf(
  found: Omit<CachedAttachment, "writtenMs">,
  netns: Netns,
  link: Link | undefined,
  facts: Facts,
): AttachmentRecord {
  const { id, ifname, network, pod, criSandbox, cidrs, mappings, sandboxPath } = found;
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

// What the data directory should keep, after a sweep that read every table and judged every owner.

/** Runtimes repeat a DEL, and while its record stays the repeat need not read the firewall. */
const DELETED_RECORD_SECONDS = 60;

/** Records whose attachment is over and has no rules left. `cleared` are the IDs whose rules this sweep has removed. */
export function expiredRecords({ facts, judgements }: Survey, cleared: Set<string | undefined>): AttachmentRecord[] {
  const withRules = new Set(
    judgements.flatMap(({ owner }) => (hasHostPorts(owner) && !cleared.has(owner.id) ? owner.id : [])),
  );
  const withoutNetns = new Set(judgements.flatMap(({ owner, code }) => (code === "netns-gone" ? owner.records : [])));
  const isOver = (record: AttachmentRecord) => {
    // The rules of a pod that was added after they were read are not among them.
    if (withRules.has(record.id) || addedAtOf(record, facts) >= facts.now.uptime) return false;
    if (!record.deleted) return !facts.isActive(record) || withoutNetns.has(record);
    return secondsSince(record.deleted, facts.now) > DELETED_RECORD_SECONDS && !facts.linkOf(record);
  };
  const isNodeGone = ({ hostNamespace }: AttachmentRecord) =>
    facts.view?.pidNamespace === INITIAL_PID_NAMESPACE &&
    !facts.view.blindSpot &&
    !facts.namespaces.some(({ inode }) => inode === hostNamespace);
  return [...facts.records.filter(isOver), ...facts.elsewhere.filter(isNodeGone)];
}

/** An operator's word outlasts a reboot only while something of its container is left. */
export function isOverrideExpired(word: BootStamp & { id: string }, { facts, judgements }: Survey): boolean {
  const isLeft = judgements.some(({ owner }) => owner.id === word.id) || facts.leasesOf(word.id).length > 0;
  return word.boot !== facts.now.boot && !isLeft;
}

/** Which runtime has listed each recorded container since its ADD, or undefined if the ledger knows that already. */
export function newListings(
  facts: Facts,
  records: AttachmentRecord[],
  answeredBy: number,
): RuntimeListed[] | undefined {
  const known: RuntimeListed[] = [];
  const fresh: RuntimeListed[] = [];
  for (const [id, own] of Map.groupBy(records, (record) => record.id)) {
    const addedAt = Math.max(...own.map((record) => addedAtOf(record, facts)));
    const valid = facts.earlierListingsOf(id).filter(({ uptime }) => uptime >= addedAt);
    known.push(...valid);
    for (const {
      runtime: { socket, uptime },
    } of facts.listedAs(id)) {
      if (uptime >= addedAt && !valid.some((sighting) => sighting.socket === socket))
        fresh.push({ id, socket, uptime, answeredBy });
    }
  }
  return fresh.length > 0 ? [...known, ...fresh] : undefined;
}
