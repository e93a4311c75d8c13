// Asks the kernel how it routes a packet, and reads the sysctls that allow forwarding.

import * as z from "zod/mini";
import { addressFrom, bytesOf, cidrSchema, type Family, familyOf, subnetOf } from "../cni/address.ts";
import { PROTOCOL_NUMBERS } from "../cni/ports.ts";
import { distinct } from "../host/collections.ts";
import { type FailureCode, tolerate } from "../host/failure.ts";
import { readIfPresent, withDescriptor } from "../host/files.ts";
import { int32 } from "../host/libc.ts";
import { attribute, attributesIn, dump, request } from "../host/netlink.ts";
import type { Infer } from "../host/schema.ts";
import { openRtnetlink } from "./links.ts";

const RTM_GETROUTE = 26;
const RTA_DST = 1;
const RTA_SRC = 2;
const RTA_IIF = 3;
const RTA_OIF = 4;
const RTA_GATEWAY = 5;
const RTA_MARK = 16;
const RTA_IP_PROTO = 27;
const RTA_SPORT = 28;
const RTA_DPORT = 29;
const RTM_F_CLONED = 0x200;
const RTM_F_FIB_MATCH = 0x2000;
const RTN_LOCAL = 2;
const RTMSG_BYTES = 12;
/** The kernel's errors for no route, for an unreachable, prohibit or blackhole route, and for an rp_filter refusal. */
const NO_ROUTE: FailureCode[] = ["ENETUNREACH", "EHOSTUNREACH", "EACCES", "EINVAL", "EXDEV"];

const RTM_GETRULE = 34;
const FRA = { fwmark: 10, fwmask: 16, protocol: 22, sourcePorts: 23, destinationPorts: 24 };
const AF_INET = 2;
const AF_INET6 = 10;
/** The kernel treats these prefixes specially, even if no route names them. */
const MARTIANS = ["0.0.0.0/8", "127.0.0.0/8", "224.0.0.0/3", "::/127", "fe80::/10", "ff00::/8"];

interface Route {
  linkIndex?: number;
  gateway?: string;
  /** The address is one of the node's own. */
  isLocal: boolean;
  /** The prefix length of the route that matched. Before Linux 4.13 it is always the address's full length. */
  prefixLength: number;
}

/** What `ip rule` and rp_filter look at in a packet that is being forwarded. */
export interface Arrival {
  source: string;
  linkIndex: number;
  mark: number;
  protocol: string;
  sourcePort?: number;
  destinationPort?: number;
}

type LinkSetting = "forwarding" | "route_localnet" | "rp_filter" | "accept_ra";

/** Everything that routes and `ip rule` rules select on. Packets that agree in all of it are routed the same way. */
export const routeSelectorsSchema = () =>
  z.object({
    prefixes: z.array(cidrSchema()),
    marks: z.array(z.object({ value: z.int(), mask: z.int() })),
    ports: z.array(z.object({ first: z.int(), last: z.int() })),
  });
export type RouteSelectors = Infer<typeof routeSelectorsSchema>;

interface RouteQuery {
  /** Gives the routing table entry that matched. */
  asInTable?: boolean;
  /** For a packet that is forwarded. Without it, the namespace itself sends the packet. */
  arrival?: Arrival;
  source?: string;
}

export const readRoute = (address: string, query?: RouteQuery): Route | undefined =>
  withDescriptor(openRtnetlink(), (socket) => routeOn(socket, address, query));

export function routeOn(
  socket: number,
  address: string,
  { asInTable, arrival, source = arrival?.source }: RouteQuery = {},
): Route | undefined {
  const header = Buffer.alloc(RTMSG_BYTES);
  const destination = bytesOf(address);
  const bits = destination.length * 8;
  header.set([familyOf(address) === "ipv4" ? AF_INET : AF_INET6, bits, source ? bits : 0]);
  header.writeUInt32LE(asInTable ? RTM_F_FIB_MATCH : 0, 8);
  const selectors = [
    ...(source ? [attribute(RTA_SRC, bytesOf(source))] : []),
    ...(arrival ? selectorsOf(arrival) : []),
  ];
  const reply = tolerate(NO_ROUTE, () =>
    request(socket, RTM_GETROUTE, [header, attribute(RTA_DST, destination), ...selectors]),
  );
  const [link, gateway] = attributesIn(reply, RTMSG_BYTES, [RTA_OIF, RTA_GATEWAY]);
  return (
    reply && {
      linkIndex: link?.readInt32LE(),
      gateway: gateway && addressFrom(gateway),
      isLocal: reply[7] === RTN_LOCAL,
      prefixLength: reply.readUInt8(1),
    }
  );
}

/** rp_filter counts as on only in strict mode, and accept_ra only if forwarding would turn it off. */
export function isSysctlOn(setting: LinkSetting, family: Family, link: string): boolean {
  const valueAt = (path: string) => Number(readIfPresent(`/proc/sys/net/${family}/conf/${path}`) ?? 0);
  const isOn = (path: string) => valueAt(path) !== 0;
  if (setting === "rp_filter") return Math.max(valueAt(`all/${setting}`), valueAt(`${link}/${setting}`)) === 1;
  if (setting === "accept_ra") return valueAt(`${link}/${setting}`) === 1;
  if (setting === "route_localnet") return isOn(`all/${setting}`) || isOn(`${link}/${setting}`);
  // In IPv6, a link's own `forwarding` only controls router advertisements.
  return family === "ipv4" ? isOn(`${link}/forwarding`) : isOn("all/forwarding") || isOn(`${link}/force_forwarding`);
}

export const isRoutedByPort = (): boolean => portRangesIn(readRules()).length > 0;

/** Whether an `ip rule` of the socket's namespace selects on the protocol or on a port. */
export const selectsOnTransport = (socket: number): boolean =>
  entriesOn(socket, RTM_GETRULE).some((rule) =>
    attributesIn(rule, RTMSG_BYTES, [FRA.protocol, FRA.sourcePorts, FRA.destinationPorts]).some(Boolean),
  );

export const isRoutedByMark = (): boolean => marksIn(readRules()).length > 0;

export const readRouteSelectors = (): RouteSelectors => withDescriptor(openRtnetlink(), routeSelectorsOn);

export function routeSelectorsOn(socket: number): RouteSelectors {
  // A cloned route only holds the MTU or a redirect for one peer.
  const routes = entriesOn(socket, RTM_GETROUTE).filter((route) => !(route.readUInt32LE(8) & RTM_F_CLONED));
  const rules = entriesOn(socket, RTM_GETRULE);
  // A rule's header and its first two attributes have the same layout as a route's.
  const prefixes = [...routes, ...rules].flatMap((entry) =>
    attributesIn(entry, RTMSG_BYTES, [RTA_DST, RTA_SRC]).flatMap((bytes, side) =>
      bytes ? subnetOf(`${addressFrom(bytes)}/${entry.readUInt8(1 + side)}`) : [],
    ),
  );
  return { prefixes: distinct([...MARTIANS, ...prefixes]), marks: marksIn(rules), ports: portRangesIn(rules) };
}

/** The gateway of the default route in a process's namespace. Undefined if there is none or the process has ended. */
export function readGateway(pid: number, family: Family): string | undefined {
  const table = tolerate(["ESRCH", "EINVAL"], () =>
    readIfPresent(`/proc/${pid}/net/${family === "ipv4" ? "route" : "ipv6_route"}`),
  );
  // An IPv4 line is `eth0 00000000 01002A0A 0003 …`. An IPv6 line is `DESTINATION LENGTH SOURCE LENGTH GATEWAY …`.
  const line = family === "ipv4" ? /^\S+\t0{8}\t(?!0{8})(\w{8})\t/m : /^0{32} 00 0{32} 00 (?!0{32})(\w{32}) /m;
  const bytes = Buffer.from(line.exec(table ?? "")?.[1] ?? "", "hex");
  if (bytes.length === 0) return undefined;
  return addressFrom(family === "ipv4" ? bytes.reverse() : bytes);
}

function selectorsOf({ linkIndex, mark, protocol, sourcePort = 0, destinationPort = 0 }: Arrival): Buffer[] {
  // The kernel rejects a route query that names SCTP.
  const number = protocol === "sctp" ? undefined : PROTOCOL_NUMBERS[protocol];
  const portAttribute = (type: number, port: number) => attribute(type, Buffer.of(port >> 8, port));
  return [
    attribute(RTA_IIF, int32(linkIndex)),
    attribute(RTA_MARK, int32(mark | 0)),
    portAttribute(RTA_SPORT, sourcePort),
    portAttribute(RTA_DPORT, destinationPort),
    ...(number ? [attribute(RTA_IP_PROTO, Buffer.of(number))] : []),
  ];
}

const entriesOn = (socket: number, type: number) =>
  dump(socket, type, [Buffer.alloc(RTMSG_BYTES)]).filter((entry) => [AF_INET, AF_INET6].includes(entry.readUInt8()));

const readRules = () => withDescriptor(openRtnetlink(), (socket) => entriesOn(socket, RTM_GETRULE));

const marksIn = (rules: Buffer[]) =>
  rules.flatMap((rule) => {
    const [value, mask] = attributesIn(rule, RTMSG_BYTES, [FRA.fwmark, FRA.fwmask]);
    return mask ? { value: value?.readUInt32LE() ?? 0, mask: mask.readUInt32LE() } : [];
  });

const portRangesIn = (rules: Buffer[]) =>
  rules
    .flatMap((rule) => attributesIn(rule, RTMSG_BYTES, [FRA.sourcePorts, FRA.destinationPorts]))
    .flatMap((range) => (range ? { first: range.readUInt16LE(), last: range.readUInt16LE(2) } : []));
