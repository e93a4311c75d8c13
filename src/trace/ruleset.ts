// The common form into which iptables and nftables rules are parsed.

import type { Range } from "../cni/address.ts";
import { distinct, indexBy, memoized } from "../host/collections.ts";
import type { BaseChain, ChainRef, NoChain } from "../netfilter/chains.ts";
import { clientOf, isAmong, not, type Packet, split, type Truth, type Value } from "./packet.ts";

/**
 * What a statement does to a packet. `next` goes to the rule's next statement, and `skip` to the next rule. `client`
 * has the clients for which that happens.
 */
export type Effect =
  | { kind: "next" | "skip"; change?: Partial<Packet>; client?: Value }
  | { kind: "accept" | "drop" | "return" | "unknown" }
  | { kind: "jump" | "goto"; chain: string }
  /** Without `address`, the address is unchanged. "local" is an address of the host, and "any" an unknown one. */
  | { kind: "dnat" | "snat"; address?: string; port?: Range };

/** A statement returns several effects if any of them may happen. */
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

/** A test of the source address. Each branch remembers which clients took it, so that it meets only their rules. */
export function matchingSource(range: Range, isNegated: boolean): Statement {
  const plain = matching(({ source }) =>
    isNegated ? not(isAmong(source.address, [range])) : isAmong(source.address, [range]),
  );
  // Every port is traced with the same clients, and a block list makes each test of them slow.
  const forClients = new WeakMap<Value, Effect[]>();
  function forkOf(clients: Value): Effect[] {
    const [inside, outside] = split(clients, range);
    return [
      { kind: "next", client: isNegated ? outside : inside },
      { kind: "skip", client: isNegated ? inside : outside },
    ];
  }
  return (packet) => {
    const { address, text } = packet.source;
    if (text || address !== clientOf(packet)) return plain(packet);
    const known = forClients.get(address) ?? plain(packet);
    const effects = known === EITHER ? forkOf(address) : known;
    forClients.set(address, effects);
    return effects;
  };
}

export function doing(effect: Effect): Statement {
  const effects = [effect];
  return () => effects;
}

export const changing =
  (change: (packet: Packet) => Partial<Packet>): Statement =>
  (packet) => [{ kind: "next", change: change(packet) }];

export const NOTRACK = changing(({ ctState }) => (ctState === "invalid" ? { ctState: "untracked" } : {}));

/** The fields by which rules are indexed, the most selective first. None of them changes in the middle of a chain. */
const INDEX_KEYS = ["port", "destination", "source"] as const;
export type Key = (typeof INDEX_KEYS)[number];

export const valueAt = (key: Key, packet: Packet): Value =>
  key === "port" ? packet.destination.port : packet[key].address;

/** A packet can match only if this field of it has one of these values. */
export interface Requirement {
  key: Key;
  values: bigint[];
}

/** Gives no requirement unless every range is a single value. */
export const requiring = (key: Key, ranges: (Range | undefined)[]): Requirement[] =>
  ranges.every((range) => range && range[0] === range[1])
    ? [{ key, values: ranges.flatMap((range) => range?.[0] ?? []) }]
    : [];

export interface PathRule {
  text: string;
  statements: Statement[];
  /** Conditions that a packet must meet for the rule to do anything. The list need not be complete. */
  requires: Requirement[];
}

export interface PathChain {
  drops: boolean;
  rules: PathRule[];
  /** The rules that may match this packet, in order. */
  rulesFor(packet: Packet): PathRule[];
}

export interface Ruleset {
  baseChains: BaseChain[];
  chainAt(ref: ChainRef): PathChain | NoChain;
}

export const pathChainOf = (rules: PathRule[], drops = false): PathChain => ({
  drops,
  rules,
  rulesFor: candidatesAmong(rules),
});

/**
 * Returns a lookup from a packet to the items that may match it, in order. Without this index, tracing each port would
 * cost a pass over every pod's rules.
 */
export function candidatesAmong<Item extends { requires: Requirement[] }>(items: Item[]): (packet: Packet) => Item[] {
  const indexed = items.map((item, position) => {
    const [required] = INDEX_KEYS.flatMap((key) => item.requires.filter((each) => each.key === key));
    return { item, position, key: required?.key, values: distinct(required?.values ?? []) };
  });
  const byKey = Map.groupBy(indexed, ({ key }) => key);
  const unkeyed = byKey.get(undefined) ?? [];
  const unkeyedItems = unkeyed.map(({ item }) => item);
  const lookUps = [...byKey].flatMap(([key, keyed]) => {
    if (!key) return [];
    const withValue = indexBy(keyed, ({ values }) => values);
    const withValueIn = memoized((value: Value) =>
      keyed.filter(({ values }) => values.some((each) => isAmong(value, [[each, each]]) !== false)),
    );
    return (packet: Packet) => {
      const value = valueAt(key, packet);
      return value.range[0] === value.range[1] ? withValue(value.range[0]) : withValueIn(value);
    };
  });
  return (packet) => {
    const keyedMatches = lookUps.flatMap((lookUp) => lookUp(packet));
    if (keyedMatches.length === 0) return unkeyedItems;
    return [...unkeyed, ...keyedMatches].sort((a, b) => a.position - b.position).map(({ item }) => item);
  };
}
