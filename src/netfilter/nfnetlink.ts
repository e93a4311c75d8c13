// The socket and the message header that conntrack, nf_tables and ipset share.

import { withDescriptor } from "../host/files.ts";
import { openNetlink } from "../host/netlink.ts";

const NETLINK_NETFILTER = 12;
const PROTOCOLS = { inet: 1, ipv4: 2, ipv6: 10 };

export type NetfilterFamily = keyof typeof PROTOCOLS;

export const NFGENMSG_BYTES = 4;

export const nfgenmsg = (family: NetfilterFamily): Buffer => Buffer.from([PROTOCOLS[family], 0, 0, 0]);

export const withNetfilter = <Value>(use: (socket: number) => Value): Value =>
  withDescriptor(openNetlink(NETLINK_NETFILTER), use);
