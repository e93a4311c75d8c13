// Look-up tables over the evidence. A source that was not read is empty here, so call `unread` before drawing a
// conclusion from an absence.

import { withoutPrefix } from "../cni/address.ts";
import { isFromElsewhere } from "../host/boot-stamp.ts";
import { indexBy } from "../host/collections.ts";
import { okValue } from "../host/failure.ts";
import { isNested, type Netns, portOn } from "../netns/netns.ts";
import type { RuntimeListing, Sandbox } from "../runtimes/runtime.ts";
import { addressesOf, goodRecords, idKey, idKeyOfFile } from "../store/record.ts";
import { endingsOf } from "./endings.ts";
import type { Evidence } from "./evidence.ts";

/** A container in a runtime's list. */
export interface Listed {
  runtime: RuntimeListing;
  sandbox: Sandbox;
}

export type Indexes = ReturnType<typeof indexesOf>;

export function indexesOf(evidence: Evidence) {
  const { now, calls } = evidence;
  const { files = [], holds = [], forced = [], sightings = [] } = okValue(evidence.ledger) ?? {};
  const storedRecords = goodRecords(files);
  const updatedByCalls = new Map(
    calls.flatMap(({ record }) => (record ? [[`${record.id} ${record.ifname}`, record]] : [])),
  );
  const records = [
    ...storedRecords.filter(
      (record) => !isFromElsewhere(record, now) && !updatedByCalls.has(`${record.id} ${record.ifname}`),
    ),
    ...updatedByCalls.values(),
  ];
  const sealed = files.filter((file) => file.state === "sealed");
  const sealedAs = indexBy(sealed, ({ path }) => [idKeyOfFile(path)]);

  const links = okValue(evidence.links);
  const view = okValue(evidence.namespaces);
  const namespaces = (view ?? okValue(evidence.processes))?.namespaces ?? [];
  const leases = okValue(evidence.leases) ?? [];
  const cache = okValue(evidence.cache) ?? [];
  const savedPorts = (okValue(evidence.savedPorts) ?? []).toSorted((a, b) => b.writtenMs - a.writtenMs);
  const daemons = okValue(evidence.published) ?? [];
  const endpoints = daemons.flatMap((daemon) => daemon.endpoints);
  const past = okValue(evidence.journal) ?? [];
  const listings = (okValue(evidence.runtimes) ?? []).filter((answer) => answer.outcome === "listed");
  const listed = listings.flatMap((runtime) => runtime.sandboxes.map((sandbox): Listed => ({ runtime, sandbox })));
  const byId = <Item extends { id: string }>(items: Item[]) => indexBy(items, ({ id }) => [id]);
  const holdersOf = indexBy(namespaces, ({ addresses }) => addresses.map(({ address }) => address));

  return {
    evidence,
    now,
    files,
    /** The records made in our network namespace, including the updates of the calls that are under way. */
    records,
    leases,
    cache,
    savedPorts,
    daemons,
    endpoints,
    /** Containers that the journal names. */
    past,
    listings,
    sightings,
    view,
    namespaces,
    links: links ?? [],
    ...endingsOf(records, links, now),
    /** The records made in another network namespace, whose pods we cannot judge. */
    elsewhere: storedRecords.filter((record) => isFromElsewhere(record, now)),
    /** The namespaces in which we see no process, and of which we see no mount. */
    foundOnlyByVeth: namespaces.filter(({ inode }) => inode === undefined),
    // The length checks avoid hashing an ID when there is nothing to find.
    isHeld: (id?: string) => holds.length > 0 && id !== undefined && holds.includes(idKey(id)),
    isForced: (id?: string) => forced.length > 0 && id !== undefined && forced.includes(idKey(id)),
    whySealed: (id?: string) => (sealed.length > 0 && id ? sealedAs(idKey(id))[0]?.why : undefined),

    callsOf: byId(calls),
    recordsOf: byId(records),
    leasesOf: byId(leases),
    cacheOf: byId(cache),
    savedPortsOf: byId(savedPorts),
    /** The newest first. */
    savedPortsAt: indexBy(savedPorts, ({ addresses }) => addresses),
    endpointsOf: byId(endpoints),
    endpointsAt: indexBy(endpoints, ({ addresses }) => addresses),
    namesOf: byId(okValue(evidence.names) ?? []),
    pastOf: byId(past),
    earlierListingsOf: byId(sightings),
    addsOf: byId(view?.runningAdds ?? []),
    listedAs: indexBy(listed, ({ sandbox }) => [sandbox.id]),
    recordsAt: indexBy(records, addressesOf),
    cacheAt: indexBy(cache, ({ cidrs }) => cidrs.map(withoutPrefix)),
    leasesAt: indexBy(leases, ({ address }) => [address]),
    holdersOf,
    unnestedHoldersOf: (address?: string) => holdersOf(address).filter((netns) => !isNested(netns)),
    /** The bridge's port that leads to a namespace with this address. */
    portTo: (address: string, bridge?: { index: number }) =>
      holdersOf(address).flatMap((netns) => portOn(bridge, netns) ?? [])[0],
    hostAddressesAt: indexBy(view?.hostAddresses ?? [], ({ address }) => [address]),
  };
}

export const holdsAddress = (netns: Netns, address: string): boolean =>
  netns.addresses.some((held) => held.address === address);
