// The packet that a trace follows through the node's rules. All code in this directory is pure.
//
// The packet is only partly known, since the client can be anybody, and ledger does not understand every match. So a
// test is true, false or unknown, and if it is unknown the trace follows both branches. It gives an answer only if all
// branches agree, so no answer is a guess.

import { contains, type Family, type Range } from "../cni/address.ts";
import { PROTOCOL_NUMBERS } from "../cni/ports.ts";

/** Undefined means unknown. */
export type Truth = boolean | undefined;

export const not = (truth: Truth): Truth => (truth === undefined ? undefined : !truth);
export function anyOf(truths: Truth[]): Truth {
  if (truths.includes(true)) return true;
  return truths.includes(undefined) ? undefined : false;
}
export const allOf = (truths: Truth[]): Truth => not(anyOf(truths.map(not)));

/** The possible values of a field: anything in `range` that is not in `never`. */
export interface Value {
  range: Range;
  never?: Range[];
  /** The value differs from every single value that a rule names. It may still be in a range that a rule names. */
  isUnnamed?: boolean;
  /** The value of which this is a part, after a rule has split it. */
  whole?: Value;
}

export const exactly = (number: number | bigint): Value => ({ range: [BigInt(number), BigInt(number)] });
export const ANYTHING: Value = { range: [0n, (1n << 128n) - 1n] };

export function isAmong({ range, never = [], isUnnamed }: Value, ranges: Range[]): Truth {
  let mayMatch = false;
  for (const each of ranges) {
    if (contains(each, range)) return true;
    if (isUnnamed && each[0] === each[1]) continue;
    mayMatch ||= each[0] <= range[1] && range[0] <= each[1] && !never.some((excluded) => contains(excluded, each));
  }
  return mayMatch ? undefined : false;
}

/** Each excluded range slows every later test, and a block list can have thousands. */
const MAX_EXCLUDED = 512;

/** The parts of a value that lie inside and outside a range. */
export function split(whole: Value, [first, last]: Range): [inside: Value, outside: Value] {
  const { range, never = [] } = whole;
  return [
    { ...whole, whole, range: [first > range[0] ? first : range[0], last < range[1] ? last : range[1]] },
    never.length < MAX_EXCLUDED ? { ...whole, whole, never: [...never, [first, last]] } : whole,
  ];
}

/** The smallest value of which both are parts. */
export function rejoined(a: Value, b: Value): Value {
  if (a === b) return a;
  const wholesOfA = new Set<Value>();
  for (let each: Value | undefined = a; each; each = each.whole) wholesOfA.add(each);
  let common = b;
  while (!wholesOfA.has(common) && common.whole) common = common.whole;
  return common;
}

export const sizeOf = ({ range: [first, last] }: Value): number => Number(last - first);

export interface Endpoint {
  address: Value;
  port: Value;
  /** The address, if it is known. */
  text?: string;
  /** Whether the address is one of the host's own. */
  isLocal: Truth;
  /** The host's link that has the address, if it is local. */
  link?: string;
  /** For a client outside the cluster: whether an address is a pod's, and so cannot be this client's. */
  isPodAddress?(address: string): boolean;
}

export type Side = "source" | "destination";

export const TCP_FLAGS = { FIN: 1, SYN: 2, RST: 4, PSH: 8, ACK: 16, URG: 32 };

export interface Packet {
  family: Family;
  protocol: string;
  source: Endpoint;
  destination: Endpoint;
  /** The two ends of the connection's first packet, before any NAT. */
  original: Record<Side, Endpoint>;
  /** Each link is empty at a hook that has no such link. */
  inLink: string;
  outLink: string;
  /** True if the route back to the source leaves by `inLink`. Never false, since another route may pass the test. */
  hasReversePath?: true;
  tcpFlags: number;
  /** Undefined after a rule has set the mark in a way that the trace does not model. */
  mark?: number;
  ctMark?: number;
  /** `invalid` until the packet has passed connection tracking. */
  ctState: "invalid" | "untracked" | "new" | "established";
  isDnat: boolean;
  isSnat: boolean;
  isReply: boolean;
}

export const clientOf = ({ original }: Packet): Value => original.source.address;

/** The same packet from a wider or narrower set of clients. */
export function withClient(packet: Packet, address: Value): Packet {
  const { source, original } = packet;
  if (address === clientOf(packet)) return packet;
  const client = { ...original.source, address };
  return {
    ...packet,
    source: source.address === clientOf(packet) ? client : source,
    original: { ...original, source: client },
  };
}

export const hasProtocol = ({ protocol }: Packet, name: string | number): boolean =>
  name === protocol || Number(name) === PROTOCOL_NUMBERS[protocol];

/** The name of a link that is unknown, except that it is not `lo`. No real link has a space in its name. */
export const UNKNOWN_LINK = "some link";
/** An unknown link on which outside clients arrive. It has none of the usual names of containers' links. */
export const UNKNOWN_UPLINK = "some uplink";
const CONTAINER_LINK = /^(lo$|docker\d|br-[\da-f]{12}|cni\d|podman\d|veth|cali)/;

/** `wildcard` is the character that matches any suffix at the end of a pattern: `+` in iptables and `*` in nft. */
export function isLinkNamed(link: string, pattern: string, wildcard: string): Truth {
  if (link === UNKNOWN_UPLINK) return CONTAINER_LINK.test(pattern) ? false : undefined;
  if (link === UNKNOWN_LINK) return pattern === "lo" ? false : undefined;
  return pattern.endsWith(wildcard) ? link.startsWith(pattern.slice(0, -1)) : link === pattern;
}

/** Tests the routing table's type of an address. Every address in a trace is either local or unicast. */
export function hasAddressType({ isLocal }: Endpoint, type: string): Truth {
  if (type === "local") return isLocal;
  if (type === "unicast") return not(isLocal);
  return ["broadcast", "multicast", "anycast"].includes(type) ? false : undefined;
}

export function hasTcpFlags({ tcpFlags }: Packet, mask: number, wanted: number): Truth {
  // After the handshake, a segment may or may not have PSH set.
  const unknownFlags = tcpFlags & TCP_FLAGS.SYN ? 0 : TCP_FLAGS.PSH & mask;
  if (((tcpFlags & mask) ^ wanted) & ~unknownFlags) return false;
  return unknownFlags ? undefined : true;
}

export const isTracked = ({ ctState }: Packet): boolean => ctState === "new" || ctState === "established";

export const singlePortOf = ({ port: { range } }: Endpoint): number | undefined =>
  range[0] === range[1] ? Number(range[0]) : undefined;
