// Asks the kernel whether an ipset has a member, so that neither the `ipset` program nor a listing is needed.

import { bytesOf, type Family } from "../cni/address.ts";
import { PROTOCOL_NUMBERS } from "../cni/ports.ts";
import { attribute, attributesIn, nested, request, textAttribute, textIn } from "../host/netlink.ts";
import { NFGENMSG_BYTES, nfgenmsg, withNetfilter } from "./nfnetlink.ts";

const IPSET_CMD = { test: 0x60b, header: 0x60c };
const IPSET_ATTR = { protocol: 1, setName: 2, typeName: 3, data: 7 };
const IN_DATA = { ip: 1, port: 4, proto: 7 };
const IN_IP = { ipv4: 1, ipv6: 2 };
/** The oldest protocol version, which every kernel since 2.6.39 supports. */
const IPSET_PROTOCOL = 6;
const NLA_F_NET_BYTEORDER = 0x4000;
/** The errnos for an element that is not in the set, and for a port outside a bitmap's range. */
const NOT_A_MEMBER = [4103, 4352];

/** The parts of a packet that a rule's `--match-set` flags select, such as `dst,dst`. */
export interface IpsetProbe {
  family: Family;
  protocol: string;
  /** The address that the first flag selects. */
  address?: string;
  /** The ports that the first and the second flag select. */
  ports: (number | undefined)[];
}

/** Undefined if the kernel gives no answer, or if the set's members have parts that the probe lacks. */
export function isInIpset(name: string, probe: IpsetProbe): boolean | undefined {
  const setSelector = [
    nfgenmsg(probe.family),
    attribute(IPSET_ATTR.protocol, Buffer.of(IPSET_PROTOCOL)),
    textAttribute(IPSET_ATTR.setName, name),
  ];
  try {
    return withNetfilter((socket) => {
      const [type] = attributesIn(request(socket, IPSET_CMD.header, setSelector), NFGENMSG_BYTES, [
        IPSET_ATTR.typeName,
      ]);
      const member = memberOf(textIn(type), probe);
      if (!member?.every((part) => part !== undefined)) return undefined;
      request(socket, IPSET_CMD.test, [...setSelector, nested(IPSET_ATTR.data, ...member)]);
      return true;
    });
  } catch (error) {
    return error instanceof Error && "errno" in error && NOT_A_MEMBER.includes(Number(error.errno)) ? false : undefined;
  }
}

function memberOf(type: string | undefined, { family, protocol, address, ports }: IpsetProbe) {
  const ip =
    address === undefined
      ? undefined
      : nested(IN_DATA.ip, attribute(IN_IP[family] | NLA_F_NET_BYTEORDER, bytesOf(address)));
  const [firstPort, secondPort] = ports.map((port) =>
    port === undefined ? undefined : attribute(IN_DATA.port | NLA_F_NET_BYTEORDER, Buffer.of(port >> 8, port)),
  );
  if (type === "hash:ip" || type === "hash:net") return [ip];
  if (type === "hash:ip,port" || type === "hash:net,port")
    return [ip, secondPort, attribute(IN_DATA.proto, Buffer.of(PROTOCOL_NUMBERS[protocol] ?? 0))];
  // A port bitmap matches only TCP and UDP.
  return type === "bitmap:port" && protocol !== "sctp" ? [firstPort] : undefined;
}
