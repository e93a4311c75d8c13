// Where the kernel sends a packet, and whether it may.

import type { Family } from "../cni/address.ts";
import { bytesOf, familyOf } from "../cni/address.ts";
import { tolerate } from "../host/attempt.ts";
import { readIfPresent, withDescriptor } from "../host/files.ts";
import { attribute, attributesIn, request } from "../host/netlink.ts";
import { openRtnetlink } from "./links.ts";

const RTM_GETROUTE = 26;
const [RTA_DST, RTA_OIF] = [1, 4];
const [RTM_F_FIB_MATCH, RTN_LOCAL] = [0x2000, 2];
const RTMSG_BYTES = 12;
/** What it answers for no route, and for an unreachable, a prohibited and a blackhole one. */
const NO_ROUTE = ["ENETUNREACH", "EHOSTUNREACH", "EACCES", "EINVAL"];

export interface Route {
  linkIndex?: number;
  /** The address is one of the node's own. */
  isLocal: boolean;
  /** That of the entry that matched. Before Linux 4.13 it is always the address's whole length. */
  prefixLength: number;
}

/** With `asInTable` it is the entry that matched, and else the way that one packet takes. */
export function readRoute(address: string, { asInTable = false } = {}): Route | undefined {
  const [header, destination] = [Buffer.alloc(RTMSG_BYTES), bytesOf(address)];
  header.set([familyOf(address) === "ipv4" ? 2 : 10, destination.length * 8]);
  header.writeUInt32LE(asInTable ? RTM_F_FIB_MATCH : 0, 8);
  const reply = withDescriptor(openRtnetlink(), (socket) =>
    tolerate(NO_ROUTE, () => request(socket, RTM_GETROUTE, [header, attribute(RTA_DST, destination)])),
  );
  const [link] = attributesIn(reply, RTMSG_BYTES, [RTA_OIF]);
  return reply && { linkIndex: link?.readInt32LE(), isLocal: reply[7] === RTN_LOCAL, prefixLength: reply.readUInt8(1) };
}

export function isSysctlOn(setting: "forwarding" | "route_localnet", family: Family, link: string): boolean {
  const isOn = (path: string) => Number(readIfPresent(`/proc/sys/net/${family}/conf/${path}`) ?? 0) !== 0;
  if (setting === "route_localnet") return isOn(`all/${setting}`) || isOn(`${link}/${setting}`);
  // IPv6's own switch for each link is about router advertisements.
  return family === "ipv4" ? isOn(`${link}/forwarding`) : isOn("all/forwarding") || isOn(`${link}/force_forwarding`);
}
