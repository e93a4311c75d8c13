// Where the kernel sends a packet, and whether it may.

import type { Family } from "../cni/address.ts";
import { familyOf, numberOf } from "../cni/address.ts";
import { tolerate } from "../host/attempt.ts";
import { readIfPresent, withDescriptor } from "../host/files.ts";
import { attribute, attributesIn, request } from "../host/netlink.ts";
import { openRtnetlink } from "./links.ts";

const RTM_GETROUTE = 26;
const [RTA_DST, RTA_OIF] = [1, 4];
const RTMSG_BYTES = 12;
/** What it answers for no route, and for an unreachable, a prohibited and a blackhole one. */
const NO_ROUTE = ["ENETUNREACH", "EHOSTUNREACH", "EACCES", "EINVAL"];

export interface Route {
  linkIndex?: number;
}

export function readRoute(address: string): Route | undefined {
  const [addressFamily, bytes] = familyOf(address) === "ipv4" ? [2, 4] : [10, 16];
  const header = Buffer.alloc(RTMSG_BYTES);
  header.set([addressFamily, bytes * 8]);
  const destination = Buffer.from(
    numberOf(address)
      .toString(16)
      .padStart(2 * bytes, "0"),
    "hex",
  );
  const reply = withDescriptor(openRtnetlink(), (socket) =>
    tolerate(NO_ROUTE, () => request(socket, RTM_GETROUTE, [header, attribute(RTA_DST, destination)])),
  );
  const [link] = attributesIn(reply, RTMSG_BYTES, [RTA_OIF]);
  return reply && { linkIndex: link?.readInt32LE() };
}

export function isSysctlOn(setting: "forwarding" | "route_localnet", family: Family, link: string): boolean {
  const isOn = (path: string) => Number(readIfPresent(`/proc/sys/net/${family}/conf/${path}`) ?? 0) !== 0;
  if (setting === "route_localnet") return isOn(`all/${setting}`) || isOn(`${link}/${setting}`);
  // IPv6's own switch for each link is about router advertisements.
  return family === "ipv4" ? isOn(`${link}/forwarding`) : isOn("all/forwarding") || isOn(`${link}/force_forwarding`);
}
