// What iptables' and nftables' rules both come to.

import type { Range } from "../cni/address.ts";
import { distinct, indexBy } from "../host/collections.ts";
import type { BaseChain, NoChain, Ref } from "../netfilter/chains.ts";
import type { Packet, Truth, Value } from "./packet.ts";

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

export interface PathRule {
  text: string;
  statements: Statement[];
  /** The only destination ports for which it does anything, if that is plain to see. */
  ports?: number[];
}

export interface PathChain {
  drops: boolean;
  rules: PathRule[];
  /** Those that may match this destination port, in order. */
  rulesFor(port: Value): PathRule[];
}

export const chainOf = (rules: PathRule[], drops = false): PathChain => ({
  drops,
  rules,
  rulesFor: byPort(rules, ({ ports }) => ports),
});

/**
 * A look-up from a destination port to the items that may match it, in order. Without it, a node with thousands of ports
 * would take quadratic time. `portsOf` gives undefined for an item that may match any port.
 */
export function byPort<Item>(items: Item[], portsOf: (item: Item) => number[] | undefined): (port: Value) => Item[] {
  const placed = items.map((item, place) => ({ item, place, ports: portsOf(item) }));
  const forAny = placed.filter(({ ports }) => !ports);
  const general = forAny.map(({ item }) => item);
  const forPort = indexBy(placed, ({ ports }) => distinct(ports ?? []));
  return ({ range: [first, last] }) => {
    if (first !== last) return items;
    const own = forPort(Number(first));
    return own.length === 0 ? general : [...forAny, ...own].sort((a, b) => a.place - b.place).map(({ item }) => item);
  };
}

export const singlePorts = (ranges: Range[]): number[] | undefined =>
  ranges.every(([first, last]) => first === last) ? ranges.map(([port]) => Number(port)) : undefined;

export interface Ruleset {
  baseChains: BaseChain[];
  chainAt(ref: Ref): PathChain | NoChain;
}
