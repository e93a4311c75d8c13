// Asks the kernel about the members of an ipset, so that the `ipset` program is not needed.

import * as z from "zod/mini";
import { addressFrom, bytesOf, type Family } from "../cni/address.ts";
import { PROTOCOL_NUMBERS } from "../cni/ports.ts";
import { attempt, okValue } from "../host/failure.ts";
import {
  allAttributesIn,
  attribute,
  attributesIn,
  dump,
  nested,
  request,
  textAttribute,
  textIn,
} from "../host/netlink.ts";
import { type Infer, texts } from "../host/schema.ts";
import { NFGENMSG_BYTES, nfgenmsg, withNetfilter } from "./nfnetlink.ts";

const IPSET_CMD = { list: 0x607, test: 0x60b, header: 0x60c };
const IPSET_ATTR = { protocol: 1, setName: 2, typeName: 3, flags: 6, data: 7, members: 8 };
const IN_DATA = { ip: 1, cidr: 3, port: 4, proto: 7, flags: 8, netmask: 20, elements: 24 };
const IN_IP = { ipv4: 1, ipv6: 2 };
/** The oldest protocol version, which every kernel since 2.6.39 supports. */
const IPSET_PROTOCOL = 6;
const IPSET_FLAG_LIST_HEADER = 4;
/** A larger set is a block list, and listing it in each round of `watch` would cost too much. */
const MAX_MEMBERS = 4096;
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
  const setSelector = selectorOf(name, probe.family);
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

/** `addresses` is set only if members are nothing but addresses. Those of a `hash:net` have a prefix length. */
export const ipsetMembersSchema = () => z.object({ addresses: z.optional(texts()), ports: z.array(z.int()) });
export type IpsetMembers = Infer<typeof ipsetMembersSchema>;

/** Undefined if the set is absent or too large. */
export function readIpset(name: string): IpsetMembers | undefined {
  const list = (...flags: Buffer[]) =>
    withNetfilter((socket) =>
      okValue(attempt(() => dump(socket, IPSET_CMD.list, [...selectorOf(name, "ipv4"), ...flags]))),
    );
  const [head] =
    list(attribute(IPSET_ATTR.flags | NLA_F_NET_BYTEORDER, Buffer.of(0, 0, 0, IPSET_FLAG_LIST_HEADER))) ?? [];
  const [type, header] = attributesIn(head, NFGENMSG_BYTES, [IPSET_ATTR.typeName, IPSET_ATTR.data]);
  const [size, netmask] = attributesIn(header, 0, [IN_DATA.elements, IN_DATA.netmask]);
  if (!size || size.readUInt32BE() > MAX_MEMBERS) return undefined;
  const members = list()
    ?.flatMap((message) =>
      attributesIn(message, NFGENMSG_BYTES, [IPSET_ATTR.members]).flatMap((all) => (all ? allAttributesIn(all) : [])),
    )
    .map(parseMember);
  if (!members) return undefined;
  const hasPlainAddresses =
    /^hash:(ip|net)$/.test(textIn(type) ?? "") && !netmask && !members.some(({ flags }) => flags);
  return {
    addresses: hasPlainAddresses ? members.flatMap(({ address }) => address ?? []) : undefined,
    ports: members.flatMap(({ port }) => port ?? []),
  };
}

function parseMember(member: Buffer) {
  const [ip, cidr, port, flags] = attributesIn(member, 0, [IN_DATA.ip, IN_DATA.cidr, IN_DATA.port, IN_DATA.flags]);
  const [bytes] = ip ? allAttributesIn(ip) : [];
  const address = bytes && `${addressFrom(bytes)}${cidr ? `/${cidr.readUInt8()}` : ""}`;
  // The only flag of an address is `nomatch`.
  return { address, port: port?.readUInt16BE(), flags };
}

const selectorOf = (name: string, family: Family) => [
  nfgenmsg(family),
  attribute(IPSET_ATTR.protocol, Buffer.of(IPSET_PROTOCOL)),
  textAttribute(IPSET_ATTR.setName, name),
];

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
