// The path of a packet through the node's rules. This directory is pure.
//
// Not all is known of the packet: the client can be anybody. Nor is every match understood. So a test has three answers,
// and where it is open both ways are followed. Only if all ways end alike is there an answer, so none is a guess.

import { contains, type Family, type Range } from "../cni/address.ts";
import { PROTOCOL_NUMBERS } from "../cni/ports.ts";

/** Undefined where it is open. */
export type Truth = boolean | undefined;

export const not = (truth: Truth): Truth => (truth === undefined ? undefined : !truth);
export const anyOf = (truths: Truth[]): Truth =>
  truths.includes(true) ? true : truths.includes(undefined) ? undefined : false;
export const allOf = (truths: Truth[]): Truth => not(anyOf(truths.map(not)));

/** What a field may be: anything in `range` that is not in `never`. */
export interface Value {
  range: Range;
  never?: Range[];
  /** It is none of those that a rule names by itself. */
  isUnnamed?: boolean;
}

export const exactly = (number: number | bigint): Value => ({ range: [BigInt(number), BigInt(number)] });
export const ANYTHING: Value = { range: [0n, (1n << 128n) - 1n] };

export function isAmong({ range, never = [], isUnnamed }: Value, ranges: Range[]): Truth {
  let isOpen = false;
  for (const each of ranges) {
    if (contains(each, range)) return true;
    if (isUnnamed && each[0] === each[1]) continue;
    isOpen ||= each[0] <= range[1] && range[0] <= each[1] && !never.some((excluded) => contains(excluded, each));
  }
  return isOpen ? undefined : false;
}

export interface Endpoint {
  address: Value;
  port: Value;
  /** The address, if it is known. */
  text?: string;
  /** Whether it is one of the host's own. */
  isLocal: Truth;
  /** The link that has it, if it is. */
  link?: string;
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
  /** Empty at a hook that has none. */
  inLink: string;
  outLink: string;
  /** True if the route back to its source leaves by `inLink`. Where it may not, other paths may still pass the test. */
  hasReversePath?: true;
  tcpFlags: number;
  /** Undefined once a rule has set it in a way that we do not follow. */
  mark?: number;
  ctMark?: number;
  /** `invalid` until the packet has passed connection tracking. */
  ctState: "invalid" | "untracked" | "new" | "established";
  isDnat: boolean;
  isSnat: boolean;
  isReply: boolean;
}

export const hasProtocol = ({ protocol }: Packet, name: string | number): boolean =>
  name === protocol || Number(name) === PROTOCOL_NUMBERS[protocol];

/** In place of a link's name, where there is no telling which it is. It is not `lo`. No real link has a space in its name. */
export const UNKNOWN_LINK = "some link";

/** `wildcard` is the character by which a pattern's end stands for any rest. */
export function isLinkNamed(link: string, pattern: string, wildcard: string): Truth {
  if (link === UNKNOWN_LINK) return pattern === "lo" ? false : undefined;
  return pattern.endsWith(wildcard) ? link.startsWith(pattern.slice(0, -1)) : link === pattern;
}

/** As the routing table classes an address. Ours are the host's own or else unicast. */
export function hasAddressType({ isLocal }: Endpoint, type: string): Truth {
  if (type === "local") return isLocal;
  if (type === "unicast") return not(isLocal);
  return ["broadcast", "multicast", "anycast"].includes(type) ? false : undefined;
}

export function hasTcpFlags({ tcpFlags }: Packet, mask: number, wanted: number): Truth {
  // Once the handshake is over, a segment may or may not be pushed.
  const open = tcpFlags & TCP_FLAGS.SYN ? 0 : TCP_FLAGS.PSH & mask;
  if (((tcpFlags & mask) ^ wanted) & ~open) return false;
  return open ? undefined : true;
}

export const isTracked = ({ ctState }: Packet): boolean => ctState === "new" || ctState === "established";

export const singlePortOf = ({ port: { range } }: Endpoint): number | undefined =>
  range[0] === range[1] ? Number(range[0]) : undefined;
