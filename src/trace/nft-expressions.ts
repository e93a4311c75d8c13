// Parses the two sides of an nftables match, as `nft -j` prints them:
//   {"left": {"payload": {"protocol": "tcp", "field": "dport"}}, "right": {"set": [80, {"range": [8000, 8080]}]}}

import * as z from "zod/mini";
import { canonicalAddress, canonicalCidr, type Range, rangeOf } from "../cni/address.ts";
import { nftFamilyOf } from "../netfilter/chains.ts";
import {
  ANYTHING,
  allOf,
  exactly,
  hasAddressType,
  hasProtocol,
  isAmong,
  isLinkNamed,
  isTracked,
  type Packet,
  type Truth,
  type Value,
} from "./packet.ts";
import { type Key, type Requirement, requiring, valueAt } from "./ruleset.ts";

/** Whether the packet's field equals one element of the right side. */
type Equals = (packet: Packet, wanted: unknown) => Truth;

export interface Field {
  /** False for a field of another protocol, which ends the rule whatever the operator. */
  applies(packet: Packet): boolean;
  equals: Equals;
  /** For a numeric field, its possible values. */
  valueIn?(packet: Packet): Value;
  /** The field is a set of flags. The operator `in` tests whether any of the given flags is set. */
  isFlags?: boolean;
  /** The field is the packet's source address. */
  isSource?: boolean;
  /** What a packet needs for the field to equal this element of the right side. */
  requires?(wanted: unknown): Requirement[];
}

export const list = z.array(z.unknown());
export const pair = z.tuple([z.unknown(), z.unknown()]);
const payload = z.object({ protocol: z.string(), field: z.string() });
const onlyKey = z.strictObject({ key: z.string() });
const fib = z.object({ result: z.literal("type"), flags: z.tuple([z.enum(["saddr", "daddr"])]) });
const prefix = z.object({ addr: z.string(), len: z.int() });
const element = z.object({ val: z.unknown() });
const routingHeader = z.object({ name: z.literal("rt"), field: z.string() });
const numgen = z.object({ mod: z.int(), offset: z.int() });

/** `fib saddr . iif oif`, with or without the mark. Newer versions print `check` for a test that the route exists. */
const reversePath = z.object({
  result: z.enum(["oif", "check"]),
  flags: z.array(z.string()).check(z.refine((flags) => flags.includes("saddr") && flags.includes("iif"))),
});
const REVERSE_PATH: Field = {
  applies: () => true,
  equals({ hasReversePath }, wanted) {
    if (!hasReversePath) return undefined;
    if (typeof wanted === "boolean") return wanted;
    return wanted === 0 || wanted === "0" ? false : undefined;
  },
};

const always = () => true;
const UNKNOWN_FIELD: Field = { applies: always, equals: () => undefined };

/** The value of `json[key]`, if it exists and fits the schema. */
export function valueUnder<Schema extends z.ZodMiniType>(
  json: unknown,
  key: string,
  schema: Schema,
): z.output<Schema> | undefined {
  // Most requested keys are absent, and a failed parse takes far longer than this test.
  return isObject(json) && Object.hasOwn(json, key) ? schema.safeParse(json[key]).data : undefined;
}

const isObject = (json: unknown): json is Record<string, unknown> => typeof json === "object" && json !== null;

export function rangeIn(json: unknown): Range | undefined {
  if (typeof json === "number") return Number.isInteger(json) ? exactly(json).range : undefined;
  // nft prints a port in this form if the rule names no protocol, as in firewalld's `ct original proto-dst`.
  const [, untyped] = /^(0x[\da-f]+) \[invalid type\]$/.exec(String(json)) ?? [];
  if (untyped) return exactly(BigInt(untyped)).range;
  if (typeof json === "string") return canonicalAddress(json) ? rangeOf(canonicalAddress(json) ?? "") : undefined;
  const subnet = valueUnder(json, "prefix", prefix);
  const cidr = subnet && canonicalCidr(`${subnet.addr}/${subnet.len}`);
  if (cidr) return rangeOf(cidr);
  const [first, last] = valueUnder(json, "range", pair)?.map(rangeIn) ?? [];
  return first && last && [first[0], last[1]];
}

function numeric(valueIn: (packet: Packet) => Value, applies: Field["applies"] = always): Field {
  const ranges = new Map<unknown, Range | undefined>();
  const equals: Equals = (packet, wanted) => {
    if (!ranges.has(wanted)) ranges.set(wanted, rangeIn(wanted));
    const range = ranges.get(wanted);
    return range && isAmong(valueIn(packet), [range]);
  };
  return { applies, valueIn, equals };
}

const symbolic = (equals: (packet: Packet, word: string) => Truth, more?: Partial<Field>): Field => ({
  applies: always,
  equals: (packet, wanted) =>
    typeof wanted === "string" || typeof wanted === "number" ? equals(packet, String(wanted)) : undefined,
  ...more,
});

const markValue = (mark?: number) => (mark === undefined ? ANYTHING : exactly(mark));
const link = (side: "inLink" | "outLink") => symbolic((packet, name) => isLinkNamed(packet[side], name, "*"));

const META: Record<string, Field> = {
  l4proto: symbolic(hasProtocol),
  nfproto: symbolic(({ family }, name) => family === name),
  protocol: symbolic(({ family }, name) => nftFamilyOf(family) === name),
  iifname: link("inLink"),
  oifname: link("outLink"),
  // At a hook without that link, the result of a match on its index depends on the kernel's version.
  iif: symbolic(({ inLink }, name) => (inLink ? isLinkNamed(inLink, name, "*") : undefined)),
  oif: symbolic(({ outLink }, name) => (outLink ? isLinkNamed(outLink, name, "*") : undefined)),
  mark: numeric(({ mark }) => markValue(mark)),
};

const CT: Record<string, Field> = {
  state: symbolic(({ ctState }, state) => ctState === state, { isFlags: true }),
  status: symbolic(({ isDnat, isSnat }, status) => ({ dnat: isDnat, snat: isSnat })[status], {
    isFlags: true,
    applies: isTracked,
  }),
  direction: symbolic(({ isReply }, direction) => isReply === (direction === "reply"), { applies: isTracked }),
  mark: numeric(({ ctMark }) => markValue(ctMark), isTracked),
};

const original = z.object({ key: z.string(), dir: z.literal("original"), family: z.optional(z.string()) });

/** `ct original ip daddr`, `ct original proto-dst` and the like. */
function originalField({ key, family }: z.output<typeof original>): Field {
  const [, ip = family, name] = /^(?:(ip6?) )?(.*)$/.exec(key) ?? [];
  const applies = (packet: Packet) => isTracked(packet) && (!ip || ip === nftFamilyOf(packet.family));
  const side = name === "saddr" || name === "proto-src" ? "source" : "destination";
  if (name === "proto-src" || name === "proto-dst") return numeric(({ original }) => original[side].port, applies);
  if (name === "protocol") return symbolic(hasProtocol, { applies });
  // If the rule names no family, the kernel compares the raw bytes of an address of either family.
  return ip && (name === "saddr" || name === "daddr")
    ? numeric(({ original }) => original[side].address, applies)
    : UNKNOWN_FIELD;
}

function payloadField({ protocol, field }: z.output<typeof payload>): Field {
  const isNetwork = protocol === "ip" || protocol === "ip6";
  if (!isNetwork && !/^(th|tcp|udp|sctp|icmp|icmpv6|igmp|esp|ah|dccp|udplite)$/.test(protocol)) return UNKNOWN_FIELD;
  const applies = (packet: Packet) =>
    isNetwork ? nftFamilyOf(packet.family) === protocol : protocol === "th" || packet.protocol === protocol;
  const indexed = (key: Key): Field => ({
    ...numeric((packet) => valueAt(key, packet), applies),
    requires: (wanted) => requiring(key, [rangeIn(wanted)]),
  });
  if (field === "saddr") return { ...indexed("source"), isSource: true };
  if (field === "daddr") return indexed("destination");
  if (field === "sport") return numeric(({ source }) => source.port, applies);
  if (field === "dport") return indexed("port");
  return isNetwork && (field === "protocol" || field === "nexthdr")
    ? symbolic(hasProtocol, { applies })
    : { ...UNKNOWN_FIELD, applies };
}

const OPERATORS: Record<string, (a: bigint, b: bigint) => bigint> = {
  "&": (a, b) => a & b,
  "|": (a, b) => a | b,
  "^": (a, b) => a ^ b,
};

export function fieldFor(json: unknown): Field {
  if (typeof json === "number") return numeric(() => exactly(json));
  const inPayload = valueUnder(json, "payload", payload);
  const inFib = valueUnder(json, "fib", fib);
  const random = valueUnder(json, "numgen", numgen);
  const parts = valueUnder(json, "concat", list)?.map(fieldFor);
  if (inPayload) return payloadField(inPayload);
  const inOriginal = valueUnder(json, "ct", original);
  if (inOriginal) return originalField(inOriginal);
  if (valueUnder(json, "fib", reversePath)) return REVERSE_PATH;
  // An ordinary packet has no routing header, so a rule that reads a field of that header does not match.
  if (valueUnder(json, "exthdr", routingHeader)) return { ...UNKNOWN_FIELD, applies: () => false };
  if (inFib)
    return symbolic((packet, type) =>
      hasAddressType(inFib.flags[0] === "saddr" ? packet.source : packet.destination, type),
    );
  if (random) return numeric(() => ({ range: [BigInt(random.offset), BigInt(random.offset + random.mod - 1)] }));
  if (parts) {
    const equals: Equals = (packet, wanted) => {
      const each = valueUnder(wanted, "concat", list);
      return each && allOf(parts.map((part, index) => part.equals(packet, each[index])));
    };
    const requires = (wanted: unknown) =>
      parts.flatMap((part, index) => part.requires?.(valueUnder(wanted, "concat", list)?.[index]) ?? []);
    return { applies: (packet) => parts.every(({ applies }) => applies(packet)), equals, requires };
  }
  for (const [operator, apply] of Object.entries(OPERATORS)) {
    const operands = valueUnder(json, operator, list)?.map(fieldFor);
    if (operands) return operands.reduce((a, b) => computed(a, b, apply));
  }
  return (
    META[valueUnder(json, "meta", onlyKey)?.key ?? ""] ??
    CT[valueUnder(json, "ct", onlyKey)?.key ?? ""] ??
    UNKNOWN_FIELD
  );
}

function computed(a: Field, b: Field, apply: (a: bigint, b: bigint) => bigint): Field {
  const valueIn = (packet: Packet) => {
    const left = numberIn(a, packet);
    const right = numberIn(b, packet);
    return left === undefined || right === undefined ? ANYTHING : exactly(apply(left, right));
  };
  return numeric(valueIn, (packet) => a.applies(packet) && b.applies(packet));
}

/** The field's value. Undefined unless it has exactly one possible value. */
export function numberIn({ valueIn }: Field, packet: Packet): bigint | undefined {
  const [first, last] = valueIn?.(packet).range ?? [];
  return first === last ? first : undefined;
}

/** An element of a set may come wrapped, with its comment or its counter. */
export const unwrapElement = (json: unknown): unknown => valueUnder(json, "elem", element)?.val ?? json;
