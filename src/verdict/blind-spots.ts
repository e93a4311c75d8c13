// What a search of the node can miss, whoever is sought.

import { INITIAL_PID_NAMESPACE, type Netns } from "../netns/netns.ts";
import { isNested } from "./claims.ts";
import { unread } from "./evidence.ts";
import type { Facts } from "./facts.ts";
import { because, type Reason } from "./reason.ts";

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
