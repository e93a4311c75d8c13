// Types for the chains of any backend: how a chain is identified, and what a listing holds for it.

import * as z from "zod/mini";
import type { Family } from "../cni/address.ts";
import { type Infer, mapOf, maybeFlag, texts } from "../host/schema.ts";
import { type Backend, backendSchema } from "../store/record.ts";

/** In the order of the kernel's numbers. */
export const HOOKS = ["prerouting", "input", "forward", "output", "postrouting"] as const;
export type Hook = (typeof HOOKS)[number];

/** A chain, or an nftables set. */
const chainRefSchema = () =>
  z.object({
    backend: backendSchema(),
    /** As nft spells it: `ip`, `ip6`, `inet`, `bridge` or `netdev`. */
    family: z.string(),
    table: z.string(),
    name: z.string(),
  });
export type ChainRef = Infer<typeof chainRefSchema>;

export type ChainTest = (chain: Omit<ChainRef, "backend">) => boolean;

export const nftFamilyOf = (family: Family | "inet"): string => ({ ipv4: "ip", ipv6: "ip6", inet: "inet" })[family];

export const iptablesFor = (backend: string, family: Family): string =>
  family === "ipv6" ? backend.replace("ip", "ip6") : backend;

export const chainKey = ({ backend, family, table, name }: ChainRef): string => `${backend} ${family} ${table} ${name}`;

/** A chain that is attached to a netfilter hook. */
const baseChainSchema = () =>
  z.object({
    ...chainRefSchema().shape,
    /**
     * `device` is a link's ingress or egress. Such chains, like the bridge family's, see frames, not routed packets.
     */
    hook: z.enum([...HOOKS, "device"]),
    devices: z.optional(texts()),
    priority: z.int(),
    isNat: z.boolean(),
    /** Whether the policy is DROP. Undefined if only the chain's listing shows the policy. */
    drops: maybeFlag(),
  });
export type BaseChain = Infer<typeof baseChainSchema>;

const iptablesChainSchema = () =>
  z.object({
    /** Its `-A` lines. */
    lines: texts(),
    drops: z.boolean(),
    /** The chain may have been written by a newer iptables than the one that printed it. */
    mayHaveLostMatches: maybeFlag(),
  });
export type IptablesChain = Infer<typeof iptablesChainSchema>;

const nativeChainSchema = () =>
  z.object({ rules: z.array(z.object({ text: z.string(), expr: z.array(z.unknown()) })) });
export type NativeChain = Infer<typeof nativeChainSchema>;

/** Why a chain has no listing. */
const noChainSchema = () =>
  z.object({
    text: z.string(),
    /** The chain exists, but could not be listed. */
    isUnread: maybeFlag(),
  });
export type NoChain = Infer<typeof noChainSchema>;

/** Some or all of a node's rules. The keys of the maps come from `chainKey`. */
export const listedRulesSchema = () =>
  z.object({
    baseChains: z.array(baseChainSchema()),
    chains: mapOf(z.union([iptablesChainSchema(), nativeChainSchema(), noChainSchema()])),
    /** Null for a set that could not be listed, or that packets add to. */
    sets: mapOf(z.nullable(z.array(z.unknown()))),
  });
export type ListedRules = Infer<typeof listedRulesSchema>;

export const noRules = (): ListedRules => ({ baseChains: [], chains: new Map(), sets: new Map() });

/** iptables' tables, each with its priority and the hooks of its built-in chains. */
export const IPTABLES_TABLES = new Map<string, [number, Hook[]]>([
  ["raw", [-300, ["prerouting", "output"]]],
  ["mangle", [-150, ["prerouting", "input", "forward", "output", "postrouting"]]],
  ["nat", [-100, ["prerouting", "input", "output", "postrouting"]]],
  ["filter", [0, ["input", "forward", "output"]]],
  ["security", [50, ["input", "forward", "output"]]],
]);

export function builtInChains(backend: Backend, family: Family, table: string): BaseChain[] {
  const [priority = 0, hooks = []] = IPTABLES_TABLES.get(table) ?? [];
  return hooks.map((hook) => ({
    backend,
    family: nftFamilyOf(family),
    table,
    name: hook.toUpperCase(),
    hook,
    isNat: table === "nat",
    priority: table === "nat" && (hook === "input" || hook === "postrouting") ? 100 : priority,
  }));
}

/** Builds a chain from its `iptables -S` lines, of which the first may be its `-P` policy. */
export const iptablesChainOf = (lines: string[]): IptablesChain => ({
  lines: lines.filter((line) => line.startsWith("-A ")),
  drops: /^-P \S+ DROP$/.test(lines[0] ?? ""),
});

/** Whether the conntrack table is full enough to be reported. */
export const isNearlyFull = (table?: { count: number; limit: number }): boolean =>
  table !== undefined && table.count >= 0.9 * table.limit;
