// What a bridge does with a connection that one of its pods makes to another, or to itself.

import type { Family } from "../cni/address.ts";
import { readIfPresent } from "../host/files.ts";
import { attributesIn } from "../host/netlink.ts";
import { IFINFOMSG_BYTES, IFLA_LINKINFO, requestLink } from "./links.ts";
import { bridgeSysctlOf } from "./netns.ts";

const IFLA_INFO_DATA = 2;
const IFLA_INFO_SLAVE_DATA = 5;
const IFLA_BR_NF_CALL = { ipv4: 36, ipv6: 37 };
const IFLA_BRPORT_MODE = 4;
const IFLA_PROMISCUITY = 30;

function isSet(link: string, kindOfData: number, option: number): boolean {
  const [info] = attributesIn(requestLink(link), IFINFOMSG_BYTES, [IFLA_LINKINFO]);
  const [data] = attributesIn(info, 0, [kindOfData]);
  return Boolean(attributesIn(data, 0, [option])[0]?.[0]);
}

/** Whether the packets that it bridges meet netfilter. Without br_netfilter there is no sysctl, and its own switch is idle. */
export function isFiltered(bridge: string, family: Family): boolean {
  const setting = readIfPresent(`/proc/sys/${bridgeSysctlOf(family).replaceAll(".", "/")}`);
  return setting !== undefined && (Number(setting) !== 0 || isSet(bridge, IFLA_INFO_DATA, IFLA_BR_NF_CALL[family]));
}

/** Whether a packet may leave by the port that it came in on. */
export const hairpins = (port: string): boolean => isSet(port, IFLA_INFO_SLAVE_DATA, IFLA_BRPORT_MODE);

export const isPromiscuous = (link: string): boolean =>
  Boolean(attributesIn(requestLink(link), IFINFOMSG_BYTES, [IFLA_PROMISCUITY])[0]?.readUInt32LE());
