// Reads IP addresses over rtnetlink(7): our own, and those of any namespace behind one of our veths, without entering
// it.

import { addressFrom, isRoutable } from "../cni/address.ts";
import type { Moment } from "../host/boot-stamp.ts";
import { deadlineIn, sleep } from "../host/clock.ts";
import { hasCode, messageOf, tolerate } from "../host/failure.ts";
import { withDescriptor } from "../host/files.ts";
import { int32, libc } from "../host/libc.ts";
import { attribute, attributesIn, dump, request } from "../host/netlink.ts";
import { openRtnetlink, readLinks } from "./links.ts";
import { emptyNetns, type InterfaceAddress, type Link, type Netns } from "./netns.ts";

const RTM_GETADDR = 22;
const RTM_GETNSID = 90;
const IFA_ADDRESS = 1;
const IFA_LOCAL = 2;
const IFA_CACHEINFO = 6;
const IFA_TARGET_NETNSID = 10;
const NETNSA_NSID = 1;
const NETNSA_FD = 3;
const SOL_NETLINK = 270;
const NETLINK_GET_STRICT_CHK = 12;
const AF_INET = 2;
const AF_INET6 = 10;
const IFADDRMSG_BYTES = 8;
const RTGENMSG_BYTES = 4;

const KERNEL_HZ = [100, 250, 300, 1000];

/** How long to wait for the veths of a namespace to disappear, after the kernel refused to read it with EINVAL. */
const TEARDOWN_MS = 300;

/** Converts the kernel's timestamp of an address to seconds on the boot clock. */
export type AddressClock = (stamp: number) => number;

/** The netns ID that our namespace has for the one behind a descriptor. Negative if no link of ours ever led there. */
export function netnsIdOf(socket: number, descriptor: number): number | undefined {
  const reply = request(socket, RTM_GETNSID, [Buffer.alloc(RTGENMSG_BYTES), attribute(NETNSA_FD, int32(descriptor))]);
  return attributesIn(reply, RTGENMSG_BYTES, [NETNSA_NSID])[0]?.readInt32LE();
}

export function addressesOn(socket: number, clock: AddressClock, netnsId?: number): InterfaceAddress[] {
  const target = netnsId === undefined ? [] : [attribute(IFA_TARGET_NETNSID, int32(netnsId))];
  return dump(socket, RTM_GETADDR, [Buffer.alloc(IFADDRMSG_BYTES), ...target]).flatMap((payload) => {
    if (payload.readUInt8(0) !== AF_INET && payload.readUInt8(0) !== AF_INET6) return [];
    // On a point-to-point link IFA_ADDRESS is the peer's.
    const [plain, local = plain, times] = attributesIn(payload, IFADDRMSG_BYTES, [
      IFA_ADDRESS,
      IFA_LOCAL,
      IFA_CACHEINFO,
    ]);
    const address = local && addressFrom(local);
    if (!address || !isRoutable(address)) return [];
    const assignedAt = times ? clock(times.readUInt32LE(8)) : Number.NEGATIVE_INFINITY;
    return { address, prefixLength: payload.readUInt8(1), linkIndex: payload.readInt32LE(4), assignedAt };
  });
}

/**
 * An address's timestamp counts jiffies in hundredths of a second, and jiffies lag the boot clock. times(2) also reads
 * jiffies, but includes their initial value of 2^32 jiffies minus five minutes. That offset depends on the kernel's HZ,
 * so each usual HZ is tried, and the result closest to the uptime is used.
 */
export function addressClock(now: Moment): AddressClock {
  const ticks = libc("times", null);
  const readings = KERNEL_HZ.map((hz) => Math.round(ticks - (2 ** 32 / hz - 300) * 100));
  const error = (reading: number) => Math.abs(reading - now.uptime * 100);
  const current = readings.reduce((best, reading) => (error(reading) < error(best) ? reading : best));
  return (stamp) => now.uptime - ((current - stamp) | 0) / 100;
}

/** The namespace behind each of our veths, by netns ID. An unreadable namespace is included, with the reason. */
export async function followVeths(links: Link[], clock: AddressClock): Promise<Map<number | undefined, Netns>> {
  const namespaces = new Map<number | undefined, Netns>();
  const beingDestroyed = new Set<number | undefined>();
  const veths = links.filter(({ peerNetnsId }) => peerNetnsId !== undefined);
  withDescriptor(openRtnetlink(), (socket) => {
    const canTarget = canTargetNamespaces(socket);
    for (const [netnsId, hostLinks] of Map.groupBy(veths, ({ peerNetnsId }) => peerNetnsId)) {
      try {
        if (!canTarget) throw new Error("this kernel shows a namespace's addresses only from within");
        namespaces.set(netnsId, { ...emptyNetns(), hostLinks, addresses: addressesOn(socket, clock, netnsId) });
      } catch (error) {
        // EACCES means that the namespace belongs to a user namespace above ours, as behind a container's uplink. None
        // of our pods is there.
        if (hasCode(error, "EACCES")) continue;
        if (hasCode(error, "EINVAL")) beingDestroyed.add(netnsId);
        namespaces.set(netnsId, { ...emptyNetns(), hostLinks, unreadable: messageOf(error) });
      }
    }
  });

  // A namespace that is being destroyed is dropped once its veths are gone.
  for (const deadline = deadlineIn(TEARDOWN_MS); beingDestroyed.size > 0 && deadline() > 0; ) {
    await sleep(10);
    const present = new Set(readLinks().map(({ index }) => index));
    for (const netnsId of beingDestroyed) {
      if (namespaces.get(netnsId)?.hostLinks.some(({ index }) => present.has(index))) continue;
      namespaces.delete(netnsId);
      beingDestroyed.delete(netnsId);
    }
  }
  return namespaces;
}

/**
 * Turns on strict checking for the socket. False before Linux 4.20, where the kernel would ignore `netnsId` and answer
 * with our own addresses.
 */
const canTargetNamespaces = (socket: number): boolean =>
  tolerate(["ENOPROTOOPT"], () => libc("setsockopt", socket, SOL_NETLINK, NETLINK_GET_STRICT_CHK, int32(1), 4)) === 0;
