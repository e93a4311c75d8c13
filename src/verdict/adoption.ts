// Gives records to pods that are older than the install. A record claims its addresses against other owners,
// so one is made only for the single candidate that everything points to.

import { familyOf, withoutPrefix } from "../cni/address.ts";
import type { CachedAttachment } from "../cni/cache.ts";
import { mappingsOf } from "../cni/ports.ts";
import { forwardsOf } from "../firewall/rules.ts";
import { distinct } from "../host/text.ts";
import type { Namespace } from "../netns/view.ts";
import { type AttachmentRecord, FORMAT_VERSION } from "../store/formats.ts";
import type { Owner } from "./evidence.ts";
import { addressesOf, type Facts, indexBy } from "./facts.ts";

export function adoptions(owners: Owner[], facts: Facts, time: string): AttachmentRecord[] {
  const candidates = [...facts.cache, ...owners.flatMap((owner) => fromRuntime(owner, facts))].filter(
    ({ id, ifname }) => !facts.recordsOf(id).some((record) => record.ifname === ifname),
  );
  // Multus and the runtime above it each cache the same attachment.
  const perAttachment = Map.groupBy(candidates, ({ id, ifname }) => `${id} ${ifname}`).values();
  const fitting = [...perAttachment]
    .map((twins) => twins.find(({ mappings }) => mappings.length > 0) ?? twins[0])
    .flatMap((candidate) => (candidate && recordFor(candidate, facts, time)) ?? []);
  const claimantsOf = indexBy(fitting, addressesOf);
  return fitting.filter((record) => addressesOf(record).every((address) => claimantsOf(address).length === 1));
}

/** Without a cached result: a running container whose lease gives the interface, and whose rules give the ports. */
function fromRuntime({ id, network, leases, groups }: Owner, facts: Facts): CachedAttachment[] {
  const listing = facts.listingsOf(id).find(({ sandbox }) => sandbox.state === "running");
  if (!id || !network || !listing || facts.cacheOf(id).length > 0) return [];
  const { pod, networkMode } = listing.sandbox;
  const criSandbox = listing.answer.protocol === "cri" || networkMode !== undefined;
  return [...Map.groupBy(leases, ({ ifname }) => ifname ?? "eth0")].map(([ifname, own]) => {
    const addresses = own.map(({ address }) => address);
    const cidrs = addresses.map((address) => `${address}/${familyOf(address) === "ipv4" ? 32 : 128}`);
    const mappings = mappingsOf(forwardsOf(groups).filter(({ address }) => addresses.includes(address)));
    return { id, network, ifname, pod, criSandbox, cidrs, mappings };
  });
}

function recordFor(candidate: CachedAttachment, facts: Facts, time: string): AttachmentRecord | undefined {
  const { id, ifname, network, pod, criSandbox, cidrs, mappings, hostLink, sandboxPath } = candidate;
  const addresses = cidrs.map(withoutPrefix);
  const holders = distinct(addresses.flatMap((address) => facts.holdersOf(address)));
  const [namespace, ...more] = holders.filter((holder) => !facts.isAnotherNodes(holder));
  if (!namespace || more.length > 0 || facts.view.partial) return undefined;

  const link = hostLink ? facts.linksNamed(hostLink)[0] : namespace.peers?.find((_, __, all) => all.length === 1);
  const isClaimed = (address: string) =>
    facts.recordsAt(address).some(facts.isStanding) ||
    facts.leasesAt(address).some((lease) => lease.network === network && lease.id !== id);
  const isStopped = facts.listingsOf(id).some(({ sandbox }) => sandbox.state === "stopped");
  // A PID is reused so readily that, for a stopped container, the path proves nothing.
  const isAtPath =
    sandboxPath === undefined || (leadsTo(sandboxPath, namespace) && !(isStopped && sandboxPath.startsWith("/proc/")));
  if ((hostLink && !link) || !isAtPath || addresses.some(isClaimed)) return undefined;

  return {
    version: FORMAT_VERSION,
    id,
    ifname,
    network,
    pod,
    criSandbox,
    link,
    time,
    addresses: cidrs,
    replaced: [],
    ports: mappings,
    netns: { path: sandboxPath ?? namespace.mounts[0], inode: namespace.inode },
    ...facts.now,
    origin: "adoption",
  };
}

function leadsTo(path: string, { pids, mounts }: Namespace): boolean {
  const [, pid] = /^\/proc\/(\d+)\/ns\/net$/.exec(path) ?? [];
  const underRun = (text: string) => text.replace(/^\/var\/run\//, "/run/");
  return pid ? pids.includes(Number(pid)) : mounts.some((mount) => underRun(mount) === underRun(path));
}
