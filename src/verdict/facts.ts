import { inSubnets } from "../cni/address.ts";
import { once } from "../host/collections.ts";
import { INITIAL_PID_NAMESPACE, type Netns } from "../netns/netns.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { type Claims, claimsOf, isNested } from "./claims.ts";
import { type Evidence, unread } from "./evidence.ts";
import { type Indexes, indexesOf } from "./indexes.ts";
import { because, type Reason } from "./reason.ts";

/**
 * What every witness works from: the evidence in look-up form, whose each namespace is, and which bridge serves which
 * address. It is made once for all owners, so that judging one costs no search. It holds no verdict.
 */
export interface Facts extends Indexes, Claims, Bridges {}

export function factsOf(evidence: Evidence): Facts {
  const indexes = indexesOf(evidence);
  return { ...indexes, ...claimsOf(indexes), ...bridgesOf(indexes) };
}

/** More than an inode shows that the recorded attachment is the present one. */
export const identityVerified = (record: AttachmentRecord, facts: Facts): boolean =>
  facts.isActive(record) && facts.claimsBy(record.id).some((claim) => claim.record === record && claim.isProven);

export interface Bridge {
  index: number;
  /** Whether an address lies in one of its subnets. */
  serves(address: string): boolean;
  /** Then whatever answers on it is in a namespace that the search by veth has read. */
  hasOnlyVeths: boolean;
}

interface Bridges {
  /** The bridge to which the host sends packets for this address, if just one has it in its subnets. */
  bridgeFor(address: string): Bridge | undefined;
  /** The namespaces that show no address of this bridge's subnets, or without a bridge none at all. */
  withoutAddressOn(bridge?: Bridge): Netns[];
}

function bridgesOf({ links, view, namespaces }: Indexes): Bridges {
  const bridges = once(() =>
    links
      .filter(({ kind }) => kind === "bridge")
      .map(({ index }): Bridge => {
        const own = view?.hostAddresses.filter(({ linkIndex }) => linkIndex === index) ?? [];
        return {
          index,
          serves: inSubnets(own.map(({ address, prefixLength }) => `${address}/${prefixLength}`)),
          hasOnlyVeths: links.every(({ master, peerNetnsId }) => master !== index || peerNetnsId !== undefined),
        };
      }),
  );
  const bare = new Map<Bridge | undefined, Netns[]>();
  return {
    bridgeFor(address) {
      const [only, ...more] = bridges().filter(({ serves }) => serves(address));
      return more.length === 0 ? only : undefined;
    },
    withoutAddressOn(bridge) {
      const isBare = ({ addresses }: Netns) => !addresses.some(({ address }) => bridge?.serves(address) ?? true);
      const found = bare.get(bridge) ?? namespaces.filter(isBare);
      bare.set(bridge, found);
      return found;
    },
  };
}

// What a search of the node can miss, whoever is sought.

export const outOfSight = (reason: string): Reason => because("out-of-sight", reason);

/** Why some of the node's processes and mounts may be missing from the view. */
export function nodeBlindSpot(facts: Facts): Reason | undefined {
  const { view } = facts;
  if (!view || view.blindSpot)
    return unread(facts.evidence, "processes", "namespaces") ?? outOfSight(view?.blindSpot ?? "");
  // A node in a container has one veth that leads out of sight, which is its uplink.
  const isWhole = view.pidNamespace === INITIAL_PID_NAMESPACE || (view.isNodeContainer && facts.unseen.length <= 1);
  return isWhole ? undefined : outOfSight("this PID namespace may not show all of the node's processes");
}

/** gVisor and virtual machines take the address off the interface. That takes a process, or a tap that one holds open. */
export function mayHideAddress({ unreadable, hostLinks, kinds, pids, inode }: Netns, blindSpot?: Reason): boolean {
  if (unreadable) return true;
  const mayHaveGuest = pids.length > 0 || kinds.includes("tun") || inode === undefined || blindSpot !== undefined;
  return hostLinks.length + kinds.length > 0 && mayHaveGuest;
}

/** The namespaces on this address's network in which a guest may have it. */
export function possibleGuestsAt(address: string, facts: Facts): Netns[] {
  const bridge = facts.bridgeFor(address);
  const isOnNetwork = (netns: Netns) =>
    netns.hostLinks.length > 0
      ? netns.hostLinks.some(({ master }) => !bridge || master === bridge.index)
      : !bridge?.hasOnlyVeths && !isNested(netns);
  return facts
    .withoutAddressOn(bridge)
    .filter((netns) => isOnNetwork(netns) && mayHideAddress(netns, nodeBlindSpot(facts)));
}
