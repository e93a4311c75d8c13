// Asks the kernel whether an ipset has an address, so that neither the `ipset` program nor a listing is needed.

import { bytesOf, familyOf } from "../cni/address.ts";
import { attribute, nested, request, textAttribute } from "../host/netlink.ts";
import { nfgenmsg, withNetfilter } from "./nfnetlink.ts";

const IPSET_CMD_TEST = 0x60b;
const IPSET_ATTR = { protocol: 1, setName: 2, data: 7, ip: 1, ipv4: 1, ipv6: 2 };
/** The oldest that every kernel since 2.6.39 speaks. */
const IPSET_PROTOCOL = 6;
const NLA_F_NET_BYTEORDER = 0x4000;
/** The answer to a test of an address that is not in the set. */
const IPSET_ERR_EXIST = 4103;

/** Undefined if the kernel does not say, as for a set whose members are more than an address. */
export function isInIpset(name: string, address: string): boolean | undefined {
  const family = familyOf(address);
  const body = [
    nfgenmsg(family),
    attribute(IPSET_ATTR.protocol, Buffer.from([IPSET_PROTOCOL])),
    textAttribute(IPSET_ATTR.setName, name),
    nested(
      IPSET_ATTR.data,
      nested(IPSET_ATTR.ip, attribute(IPSET_ATTR[family] | NLA_F_NET_BYTEORDER, bytesOf(address))),
    ),
  ];
  try {
    withNetfilter((socket) => request(socket, IPSET_CMD_TEST, body));
    return true;
  } catch (error) {
    return error instanceof Error && "errno" in error && error.errno === IPSET_ERR_EXIST ? false : undefined;
  }
}
