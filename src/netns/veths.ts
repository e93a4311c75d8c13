import { deadlineIn, sleep } from "../host/clock.ts";
import { hasCode, messageOf } from "../host/failure.ts";
import { withDescriptor } from "../host/files.ts";
import { type AddressClock, addressesOn, canTargetNamespaces } from "./addresses.ts";
import { openRtnetlink, readLinks } from "./links.ts";
import { emptyNetns, type Link, type Netns } from "./netns.ts";

/** How long we wait for the kernel to show that a namespace which it would not read has ended. */
const TEARDOWN_MS = 300;

/** The namespace behind each of our veths, by our number for it. One that cannot be read stays, and says why. */
export async function followVeths(links: Link[], clock: AddressClock): Promise<Map<number | undefined, Netns>> {
  const namespaces = new Map<number | undefined, Netns>();
  const ending = new Set<number | undefined>();
  const veths = links.filter(({ peerNetnsId }) => peerNetnsId !== undefined);
  withDescriptor(openRtnetlink(), (socket) => {
    const canTarget = canTargetNamespaces(socket);
    for (const [netnsId, hostLinks] of Map.groupBy(veths, ({ peerNetnsId }) => peerNetnsId)) {
      try {
        if (!canTarget) throw new Error("this kernel shows a namespace's addresses only from within");
        namespaces.set(netnsId, { ...emptyNetns(), hostLinks, addresses: addressesOn(socket, clock, netnsId) });
      } catch (error) {
        // The kernel refuses for a user namespace above ours, as at a container's uplink, and none of our pods is there.
        if (hasCode(error, "EACCES")) continue;
        if (hasCode(error, "EINVAL")) ending.add(netnsId);
        namespaces.set(netnsId, { ...emptyNetns(), hostLinks, unreadable: messageOf(error) });
      }
    }
  });

  for (const patience = deadlineIn(TEARDOWN_MS); ending.size > 0 && patience() > 0; ) {
    await sleep(10);
    const present = new Set(readLinks().map(({ index }) => index));
    for (const netnsId of ending) {
      if (namespaces.get(netnsId)?.hostLinks.some(({ index }) => present.has(index))) continue;
      namespaces.delete(netnsId);
      ending.delete(netnsId);
    }
  }
  return namespaces;
}
