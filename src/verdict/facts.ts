// The facts that all witnesses share, and the limits of a search of the node that apply to every owner.

import { inSubnets } from "../cni/address.ts";
import { once } from "../host/collections.ts";
import { INITIAL_PID_NAMESPACE, isNested, type Netns } from "../netns/netns.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { type Claims, claimsOf } from "./claims.ts";
import { type Evidence, unread } from "./evidence.ts";
import { type Indexes, indexesOf } from "./indexes.ts";
import { because, type Reason } from "./reason.ts";

/**
 * The indexed evidence, plus which container each namespace belongs to and which bridge serves each address. It is
 * built once per survey, so that judging an owner needs only look-ups. It contains no verdict.
 */
export interface Facts extends Indexes, Claims, Bridges {}

export interface Bridge {
  index: number;
  /** Whether an address lies in one of its subnets. */
  serves(address: string): boolean;
  /** All its ports are veths, so anything that answers on it is in a namespace that we reach by following them. */
  hasOnlyVeths: boolean;
}

interface Bridges {
  /** The bridge whose subnets contain this address. Undefined unless there is exactly one. */
  bridgeFor(address: string): Bridge | undefined;
  /** The namespaces that have no address in this bridge's subnets. Without a bridge, those with no address at all. */
  withoutAddressOn(bridge?: Bridge): Netns[];
}

export function factsOf(evidence: Evidence): Facts {
  const indexes = indexesOf(evidence);
  return { ...indexes, ...claimsOf(indexes), ...bridgesOf(indexes) };
}

/** Whether the recorded attachment has not ended, and more than an inode number proves which namespace is its own. */
export const identityVerified = (record: AttachmentRecord, facts: Facts): boolean =>
  facts.isActive(record) && facts.claimsBy(record.id).some((claim) => claim.record === record && claim.isProven);

/** Whether a process runs in a namespace that is proven to be this container's. */
export const hasProvenProcess = (id: string | undefined, facts: Facts): boolean =>
  facts.claimsBy(id).some(({ isProven, netns }) => isProven && netns.pids.length > 0);

export const outOfSight = (reason: string): Reason => because("out-of-sight", reason);

/** Why some of the node's processes and mounts may be missing from the view. */
export function nodeBlindSpot(facts: Facts): Reason | undefined {
  const { view } = facts;
  if (!view || view.blindSpot)
    return unread(facts.evidence, "processes", "namespaces") ?? outOfSight(view?.blindSpot ?? "");
  // A node that runs in a container has one veth whose far end we cannot see: its uplink.
  const seesWholeNode =
    view.pidNamespace === INITIAL_PID_NAMESPACE || (view.isNodeContainer && facts.foundOnlyByVeth.length <= 1);
  return seesWholeNode ? undefined : outOfSight("this PID namespace may not show all of the node's processes");
}

/**
 * Whether this namespace may be using an address that we cannot see on its interfaces. A guest, which is a virtual
 * machine or a gVisor sandbox, takes the address off the interface. A guest needs a process or a tap device, so a
 * namespace that is seen to have neither has no guest.
 */
export function mayHideAddress({ unreadable, hostLinks, kinds, pids, inode }: Netns, blindSpot?: Reason): boolean {
  if (unreadable) return true;
  const mayHaveGuest = pids.length > 0 || kinds.includes("tun") || inode === undefined || blindSpot !== undefined;
  return hostLinks.length + kinds.length > 0 && mayHaveGuest;
}

/** The namespaces on this address's network in which a guest may be using the address. */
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

function bridgesOf({ links, view, namespaces }: Indexes): Bridges {
  const bridges = once(() =>
    links
      .filter(({ kind }) => kind === "bridge")
      .map(({ index }): Bridge => {
        const addresses = view?.hostAddresses.filter(({ linkIndex }) => linkIndex === index) ?? [];
        return {
          index,
          serves: inSubnets(addresses.map(({ address, prefixLength }) => `${address}/${prefixLength}`)),
          hasOnlyVeths: links.every(({ master, peerNetnsId }) => master !== index || peerNetnsId !== undefined),
        };
      }),
  );
  const withoutAddress = new Map<Bridge | undefined, Netns[]>();
  return {
    bridgeFor(address) {
      const [only, ...more] = bridges().filter(({ serves }) => serves(address));
      return more.length === 0 ? only : undefined;
    },
    withoutAddressOn(bridge) {
      const lacksAddress = ({ addresses }: Netns) => !addresses.some(({ address }) => bridge?.serves(address) ?? true);
      const found = withoutAddress.get(bridge) ?? namespaces.filter(lacksAddress);
      withoutAddress.set(bridge, found);
      return found;
    },
  };
}
