// What iptables' and nftables' rules both come to.

import type { Range } from "../cni/address.ts";
import { distinct, indexBy, memoized } from "../host/collections.ts";
import type { BaseChain, ChainRef, NoChain } from "../netfilter/chains.ts";
import { isAmong, type Packet, type Truth, type Value } from "./packet.ts";

/** What a statement does to a packet. `next` goes on with the rule, and `skip` with the next rule. */
export type Effect =
  | { kind: "next"; change?: Partial<Packet> }
  | { kind: "skip" | "accept" | "drop" | "return" | "unknown" }
  | { kind: "jump" | "goto"; chain: string }
  /** Without `address` it stays as it is. `local` is one of the host's own, and `any` one that we cannot tell. */
  | { kind: "dnat" | "snat"; address?: string; port?: Range };

/** Several effects are the ways that it may go. */
export type Statement = (packet: Packet) => Effect[];

export const NEXT: Effect[] = [{ kind: "next" }];
export const SKIP: Effect[] = [{ kind: "skip" }];
export const EITHER: Effect[] = [...NEXT, ...SKIP];

export const matching =
  (test: (packet: Packet) => Truth): Statement =>
  (packet) => {
    const truth = test(packet);
    return truth === undefined ? EITHER : truth ? NEXT : SKIP;
  };

export function doing(effect: Effect): Statement {
  const effects = [effect];
  return () => effects;
}

export const changing =
  (change: (packet: Packet) => Partial<Packet>): Statement =>
  (packet) => [{ kind: "next", change: change(packet) }];

export const NOTRACK = changing(({ ctState }) => (ctState === "invalid" ? { ctState: "untracked" } : {}));

/** The fields by which rules are indexed, from the one that sets the most rules apart. None changes in the middle of a chain. */
const KEYS = ["port", "destination", "source"] as const;
export type Key = (typeof KEYS)[number];

export const valueAt = (key: Key, packet: Packet): Value =>
  key === "port" ? packet.destination.port : packet[key].address;

/** A packet can match only if this field of it has one of these values. */
export interface Requirement {
  key: Key;
  values: bigint[];
}

/** None unless each range is a single value. */
export const requiring = (key: Key, ranges: (Range | undefined)[]): Requirement[] =>
  ranges.every((range) => range && range[0] === range[1])
    ? [{ key, values: ranges.flatMap((range) => range?.[0] ?? []) }]
    : [];

export interface PathRule {
  text: string;
  statements: Statement[];
  /** What a packet needs for the rule to do anything, as far as that is plain to see. */
  requires: Requirement[];
}

export interface PathChain {
  drops: boolean;
  rules: PathRule[];
  /** The rules that may match this packet, in order. */
  rulesFor(packet: Packet): PathRule[];
}

export const pathChainOf = (rules: PathRule[], drops = false): PathChain => ({
  drops,
  rules,
  rulesFor: candidatesAmong(rules),
});

/** A look-up from a packet to the items that may match it, in order. Without it, each port would cost a pass over every pod's rules. */
export function candidatesAmong<Item extends { requires: Requirement[] }>(items: Item[]): (packet: Packet) => Item[] {
  const placed = items.map((item, place) => {
    const [required] = KEYS.flatMap((key) => item.requires.filter((each) => each.key === key));
    return { item, place, key: required?.key, values: distinct(required?.values ?? []) };
  });
  const byKey = Map.groupBy(placed, ({ key }) => key);
  const forAny = byKey.get(undefined) ?? [];
  const general = forAny.map(({ item }) => item);
  const lookUps = [...byKey].flatMap(([key, keyed]) => {
    if (!key) return [];
    const at = indexBy(keyed, ({ values }) => values);
    const within = memoized((value: Value) =>
      keyed.filter(({ values }) => values.some((each) => isAmong(value, [[each, each]]) !== false)),
    );
    return (packet: Packet) => {
      const value = valueAt(key, packet);
      return value.range[0] === value.range[1] ? at(value.range[0]) : within(value);
    };
  });
  return (packet) => {
    const own = lookUps.flatMap((lookUp) => lookUp(packet));
    return own.length === 0 ? general : [...forAny, ...own].sort((a, b) => a.place - b.place).map(({ item }) => item);
  };
}

export interface Ruleset {
  baseChains: BaseChain[];
  chainAt(ref: ChainRef): PathChain | NoChain;
}
