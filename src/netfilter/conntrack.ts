// Reads and deletes conntrack entries over ctnetlink, in one pass through the kernel's table for each family and
// protocol.
//
// A UDP flow or an SCTP association keeps its first NAT decision for as long as packets keep coming, even if the rule
// changes. So changing a rule is not enough: its flows must be deleted too.

import * as z from "zod/mini";
import { addressFrom, FAMILIES, type Family, familyOf, joinHostPort } from "../cni/address.ts";
import { describeForward, type Forward, PROTOCOL_NUMBERS } from "../cni/ports.ts";
import type { Deadline } from "../host/clock.ts";
import { distinctBy, indexBy, memoized } from "../host/collections.ts";
import { tolerate } from "../host/failure.ts";
import { readIfPresent } from "../host/files.ts";
import { int32 } from "../host/libc.ts";
import { attribute, attributesIn, nested, request, scan } from "../host/netlink.ts";
import { type Infer, maybeInt } from "../host/schema.ts";
import { readRoute } from "../netns/routes.ts";
import { NFGENMSG_BYTES, nfgenmsg, withNetfilter } from "./nfnetlink.ts";

const IPCTNL_MSG_CT_GET = 0x101;
const IPCTNL_MSG_CT_DELETE = 0x102;
const CTA_TUPLE_ORIG = 1;
const CTA_TUPLE_REPLY = 2;
const CTA_ID = 12;
const CTA_ZONE = 18;
const CTA_FILTER = 25;
const CTA_TUPLE_IP = 1;
const CTA_TUPLE_PROTO = 2;
const CTA_IP = { ipv4: [1, 2], ipv6: [3, 4] };
const CTA_PROTO_NUM = 1;
const CTA_PROTO_SRC_PORT = 2;
const CTA_PROTO_DST_PORT = 3;
const CTA_FILTER_ORIG_FLAGS = 1;
const CTA_FILTER_FLAG_PROTO_NUM = 1 << 3;
const CTA_STATUS = 3;
const IPS_SEEN_REPLY = 2;
const IPS_ASSURED = 4;

/** The flows to these host ports that must be deleted, so that their next packets go through the rules again. */
export interface Flush {
  /**
   * `forwarded`, used after a removal, selects the flows that go to these forwards' targets. `all`, used after rules
   * were put back, selects all other flows to these host ports.
   */
  which: "forwarded" | "all";
  forwards: Forward[];
}

type Tuple = ReturnType<typeof tupleIn>;

interface ScanScope {
  family: Family;
  protocol: string;
  deadline: Deadline;
}

/** One sender's flow, described as the forward that it follows. Without a DNAT, `address` equals `hostIP`. */
export interface Flow extends Forward {
  hostIP: string;
  from: string;
}

/** No `address` means any of the node's addresses, and port 0 means any port. */
export interface Destination {
  family: Family;
  protocol: string;
  port: number;
  address?: string;
}

/** The number of flows with the original destination `to` and the destination `went` after any DNAT. */
export const flowCountSchema = () =>
  z.object({
    to: z.string(),
    went: z.string(),
    flows: z.int(),
    unanswered: z.int(),
    /** The server has answered, but the handshake was never completed. */
    halfOpen: maybeInt(),
  });
export type FlowCount = Infer<typeof flowCountSchema>;

/** Deletes the flows that a `Flush` selects. Throws if the deadline passes first. */
export function flushFlows({ which, forwards }: Flush, deadline: Deadline): void {
  // portmap's rules match only the node's own addresses. Any other flow on the port belongs to a Service or a pod.
  const isLocal = memoized(isNodeAddress);
  for (const family of FAMILIES) {
    const inFamily = forwards.filter(({ address }) => familyOf(address) === family);
    for (const [protocol, inProtocol] of Map.groupBy(inFamily, (forward) => forward.protocol)) {
      const forwardsOn = indexBy(inProtocol, ({ hostPort }) => [hostPort]);
      deleteWhere({ family, protocol, deadline }, (original, reply) => {
        const matching = forwardsOn(original.destinationPort).filter(({ hostIP }) =>
          hostIP ? hostIP === original.destination() : isLocal(original.destination()),
        );
        const isForwarded = matching.some(
          ({ address, containerPort }) => reply().source() === address && reply().sourcePort === containerPort,
        );
        return matching.length > 0 && isForwarded === (which === "forwarded");
      });
    }
  }
}

/** The UDP and SCTP flows that pass `isWanted`. */
export function readFlows(
  families: Family[],
  deadline: Deadline,
  isWanted: (flow: Omit<Flow, "from">) => boolean,
): Flow[] {
  const flows: Flow[] = [];
  for (const family of families) {
    for (const protocol of ["udp", "sctp"]) {
      scanFlows({ family, protocol, deadline }, (original, reply) => {
        const forward = forwardOf(protocol, original, reply());
        if (isWanted(forward)) flows.push({ ...forward, from: original.source() ?? "" });
      });
    }
  }
  return flows;
}

/** Deletes the entries that have the same sender and forward as one of these. Throws if the deadline passes first. */
export function deleteFlows(flows: Flow[], deadline: Deadline): void {
  const keyOf = (from: string | undefined, forward: Forward) => `${from} ${describeForward(forward)}`;
  const keys = new Set(flows.map((flow) => keyOf(flow.from, flow)));
  for (const { address, protocol } of distinctBy(flows, (flow) => `${familyOf(flow.address)} ${flow.protocol}`)) {
    deleteWhere({ family: familyOf(address), protocol, deadline }, (original, reply) =>
      keys.has(keyOf(original.source(), forwardOf(protocol, original, reply()))),
    );
  }
}

/** Counts the tracked flows to these destinations, by where they went. The largest count comes first. */
export function countFlows(destinations: Destination[], deadline: Deadline): FlowCount[] {
  const counts = new Map<string, FlowCount>();
  const isLocal = memoized(isNodeAddress);
  for (const { family, protocol } of distinctBy(destinations, (each) => `${each.family} ${each.protocol}`)) {
    const inScan = destinations.filter((each) => each.family === family && each.protocol === protocol);
    const destinationsOn = indexBy(inScan, ({ port }) => [port]);
    scanFlows({ family, protocol, deadline }, (original, reply, _, status) => {
      const wanted = [...destinationsOn(original.destinationPort), ...destinationsOn(0)];
      const address = wanted.length > 0 ? original.destination() : undefined;
      if (!address || !wanted.some((each) => (each.address ? each.address === address : isLocal(address)))) return;
      const { source, sourcePort = 0 } = reply();
      const to = `${joinHostPort(address, original.destinationPort ?? 0)}/${protocol}`;
      const went = joinHostPort(source() ?? address, sourcePort);
      const { flows = 0, unanswered = 0, halfOpen = 0 } = counts.get(`${to} ${went}`) ?? {};
      const wasAnswered = (status & IPS_SEEN_REPLY) !== 0;
      const isHalfOpen = wasAnswered && protocol !== "udp" && (status & IPS_ASSURED) === 0;
      counts.set(`${to} ${went}`, {
        to,
        went,
        flows: flows + 1,
        unanswered: unanswered + Number(!wasAnswered),
        halfOpen: halfOpen + Number(isHalfOpen),
      });
    });
  }
  return [...counts.values()].sort((a, b) => b.flows - a.flows);
}

/** The size and limit of the conntrack table. Undefined if conntrack is not loaded or has no limit. */
export function readConntrackTable(): { count: number; limit: number } | undefined {
  const setting = (name: string) => Number(readIfPresent(`/proc/sys/net/netfilter/nf_conntrack_${name}`) ?? 0);
  const limit = setting("max");
  return limit > 0 ? { count: setting("count"), limit } : undefined;
}

function deleteWhere(scope: ScanScope, shouldDelete: (original: Tuple, reply: () => Tuple) => boolean) {
  withNetfilter((socket) =>
    scanFlows(scope, (original, reply, key) => {
      if (shouldDelete(original, reply))
        tolerate(["ENOENT"], () => request(socket, IPCTNL_MSG_CT_DELETE, [nfgenmsg(scope.family), ...key()]));
    }),
  );
}

function scanFlows(
  { family, protocol, deadline }: ScanScope,
  visit: (original: Tuple, reply: () => Tuple, key: () => Buffer[], status: number) => void,
) {
  const number = PROTOCOL_NUMBERS[protocol] ?? 0;
  // Before Linux 5.8 the kernel ignores this filter, and sends every flow.
  const filter = [
    nested(CTA_TUPLE_ORIG, nested(CTA_TUPLE_PROTO, attribute(CTA_PROTO_NUM, Buffer.from([number])))),
    nested(CTA_FILTER, attribute(CTA_FILTER_ORIG_FLAGS, int32(CTA_FILTER_FLAG_PROTO_NUM))),
  ];
  const visitFlow = (flow: Buffer) => {
    if (deadline() === 0) throw new Error("time ran out");
    const [original, reply, id, zone, status] = attributesIn(flow, NFGENMSG_BYTES, [
      CTA_TUPLE_ORIG,
      CTA_TUPLE_REPLY,
      CTA_ID,
      CTA_ZONE,
      CTA_STATUS,
    ]);
    // A deletion that names no tuple would empty the whole table.
    if (!original) return;
    const tuple = tupleIn(original, family);
    // The ID keeps the deletion from hitting a newer flow with the same tuple.
    const key = () =>
      [nested(CTA_TUPLE_ORIG, original), id && attribute(CTA_ID, id), zone && attribute(CTA_ZONE, zone)].filter(
        (part) => part !== undefined,
      );
    if (tuple.protocol === number) visit(tuple, () => tupleIn(reply, family), key, status?.readUInt32BE() ?? 0);
  };
  withNetfilter((socket) => scan(socket, IPCTNL_MSG_CT_GET, [nfgenmsg(family), ...filter], visitFlow));
}

/** The addresses are read on demand, since the port rules out nearly every flow. */
function tupleIn(tuple: Buffer | undefined, family: Family) {
  const [ip, ports] = attributesIn(tuple, 0, [CTA_TUPLE_IP, CTA_TUPLE_PROTO]);
  const [protocol, from, to] = attributesIn(ports, 0, [CTA_PROTO_NUM, CTA_PROTO_SRC_PORT, CTA_PROTO_DST_PORT]);
  const address = (end: number) => {
    const bytes = attributesIn(ip, 0, CTA_IP[family])[end];
    return bytes && addressFrom(bytes);
  };
  return {
    protocol: protocol?.readUInt8(),
    sourcePort: from?.readUInt16BE(),
    destinationPort: to?.readUInt16BE(),
    source: () => address(0),
    destination: () => address(1),
  };
}

function forwardOf(protocol: string, original: Tuple, reply: Tuple) {
  const { destinationPort: hostPort = 0 } = original;
  const { sourcePort: containerPort = 0 } = reply;
  return { protocol, hostIP: original.destination() ?? "", hostPort, address: reply.source() ?? "", containerPort };
}

const isNodeAddress = (address?: string) => address && readRoute(address)?.isLocal;
