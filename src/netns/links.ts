// Reads network links and their bridge options over rtnetlink(7).

import type { Family } from "../cni/address.ts";
import { isInterfaceName } from "../cni/names.ts";
import { tolerate } from "../host/failure.ts";
import { readIfPresent, withDescriptor } from "../host/files.ts";
import { int32 } from "../host/libc.ts";
import {
  attribute,
  attributesIn,
  dump,
  openNetlink,
  request,
  subscribe,
  textAttribute,
  textIn,
} from "../host/netlink.ts";
import { bridgeSysctlOf, type Link } from "./netns.ts";

const NETLINK_ROUTE = 0;
const RTM_DELLINK = 17;
const RTM_GETLINK = 18;
const RTMGRP_LINK = 1;
const IFLA_ADDRESS = 1;
const IFLA_IFNAME = 3;
const IFLA_MASTER = 10;
const IFLA_LINKINFO = 18;
const IFLA_EXT_MASK = 29;
const IFLA_LINK_NETNSID = 37;
const IFLA_INFO_KIND = 1;
const RTEXT_FILTER_SKIP_STATS = 8;
const IFF_LOWER_UP = 0x10000;
const IFINFOMSG_BYTES = 16;

const IFLA_INFO_DATA = 2;
const IFLA_INFO_SLAVE_DATA = 5;
const IFLA_BR_NF_CALL = { ipv4: 36, ipv6: 37 };
const IFLA_BRPORT_MODE = 4;
const IFLA_PROMISCUITY = 30;

export const openRtnetlink = (): number => openNetlink(NETLINK_ROUTE);

export const readLinks = (): Link[] => withDescriptor(openRtnetlink(), linksOn).filter(isNotBeingRemoved);

export function linksOn(socket: number): Link[] {
  const withoutCounters = attribute(IFLA_EXT_MASK, int32(RTEXT_FILTER_SKIP_STATS));
  return dump(socket, RTM_GETLINK, [Buffer.alloc(IFINFOMSG_BYTES), withoutCounters]).map(parseLink);
}

export function readLink(name: string): Link | undefined {
  const reply = requestLink(name);
  return reply && parseLink(reply);
}

/**
 * Subscribes to link changes. The returned function gives the index of each link deleted since its last call, or
 * undefined if the kernel dropped messages. The socket stays open until the process ends.
 */
export function watchLinks(): () => number[] | undefined {
  const received = subscribe(openRtnetlink(), RTMGRP_LINK, IFINFOMSG_BYTES);
  return () =>
    tolerate(["ENOBUFS"], received)?.flatMap(({ type, payload }) =>
      type === RTM_DELLINK ? payload.readInt32LE(4) : [],
    );
}

/**
 * Whether bridged packets pass through netfilter. Without br_netfilter the sysctl is absent, and the bridge's own
 * option has no effect.
 */
export function isFiltered(bridge: string, family: Family): boolean {
  const setting = readIfPresent(`/proc/sys/${bridgeSysctlOf(family).replaceAll(".", "/")}`);
  return (
    setting !== undefined && (Number(setting) !== 0 || isOptionSet(bridge, IFLA_INFO_DATA, IFLA_BR_NF_CALL[family]))
  );
}

/** Whether a bridge port is in hairpin mode, which lets a packet leave by the port that it came in on. */
export const hairpins = (port: string): boolean => isOptionSet(port, IFLA_INFO_SLAVE_DATA, IFLA_BRPORT_MODE);

export const isPromiscuous = (link: string): boolean =>
  Boolean(attributesIn(requestLink(link), IFINFOMSG_BYTES, [IFLA_PROMISCUITY])[0]?.readUInt32LE());

export const macFrom = (bytes: Buffer): string => bytes.toString("hex").replace(/..(?!$)/g, "$&:");

/** False for a veth that the kernel is about to remove: the netns ID of a destroyed namespace reads as -1. */
const isNotBeingRemoved = ({ peerNetnsId }: Link) => peerNetnsId !== -1;

function requestLink(name: string): Buffer | undefined {
  if (!isInterfaceName(name)) return undefined;
  const body = [Buffer.alloc(IFINFOMSG_BYTES), textAttribute(IFLA_IFNAME, name)];
  return withDescriptor(openRtnetlink(), (socket) => tolerate(["ENODEV"], () => request(socket, RTM_GETLINK, body)));
}

function parseLink(payload: Buffer): Link {
  const wanted = [IFLA_IFNAME, IFLA_MASTER, IFLA_LINKINFO, IFLA_LINK_NETNSID, IFLA_ADDRESS];
  const [name, master, info, netnsId, mac] = attributesIn(payload, IFINFOMSG_BYTES, wanted);
  const kind = textIn(attributesIn(info, 0, [IFLA_INFO_KIND])[0]);
  return {
    name: textIn(name) ?? "",
    index: payload.readInt32LE(4),
    kind,
    mac: mac && macFrom(mac),
    isUp: (payload.readUInt32LE(8) & IFF_LOWER_UP) !== 0,
    master: master?.readInt32LE(),
    // For other kinds of link, this ID names the namespace of the parent device.
    peerNetnsId: kind === "veth" || kind === "netkit" ? netnsId?.readInt32LE() : undefined,
  };
}

function isOptionSet(link: string, dataAttribute: number, option: number): boolean {
  const [info] = attributesIn(requestLink(link), IFINFOMSG_BYTES, [IFLA_LINKINFO]);
  const [data] = attributesIn(info, 0, [dataAttribute]);
  return Boolean(attributesIn(data, 0, [option])[0]?.[0]);
}
