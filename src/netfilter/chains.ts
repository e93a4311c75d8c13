// How a chain is named, in whichever backend it is, and what a listing shows of it.

import type { Family } from "../cni/address.ts";
import type { Backend } from "../store/record.ts";

/** In the order of the kernel's numbers. */
export const HOOKS = ["prerouting", "input", "forward", "output", "postrouting"] as const;
export type Hook = (typeof HOOKS)[number];

/** A chain, or an nftables set. */
export interface Ref {
  backend: Backend;
  /** As nft spells it: `ip`, `ip6`, `inet`, `bridge` or `netdev`. */
  family: string;
  table: string;
  name: string;
}

export const nftFamilyOf = (family: Family | "inet"): string => ({ ipv4: "ip", ipv6: "ip6", inet: "inet" })[family];

export const keyOf = ({ backend, family, table, name }: Ref): string => `${backend} ${family} ${table} ${name}`;

/** A chain through which the kernel sends packets by itself. */
export interface BaseChain extends Ref {
  /** `device` is a link's ingress or egress. Those chains and the bridge family's see frames, and not our packets. */
  hook: Hook | "device";
  devices?: string[];
  priority: number;
  isNat: boolean;
  /** Undefined if it is told by the listing. */
  drops?: boolean;
}

export interface IptablesChain {
  /** Its `-A` lines. */
  lines: string[];
  drops: boolean;
  /** A later iptables wrote it than the one that has printed it. */
  mayHaveLostMatches?: boolean;
}

export interface NativeChain {
  rules: { text: string; expr: unknown[] }[];
}

/** Why a chain is not at hand. */
export interface NoChain {
  text: string;
  /** It is there, and could not be listed. */
  isUnread?: boolean;
}

/** Some or all of a node's rules. The maps go by `keyOf`. */
export interface ListedRules {
  baseChains: BaseChain[];
  chains: Map<string, IptablesChain | NativeChain | NoChain>;
  /** Null for a set that could not be listed, or that packets add to. */
  sets: Map<string, unknown[] | null>;
}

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

/** From a chain's lines, of which the first may give its policy. */
export const iptablesChainOf = (lines: string[]): IptablesChain => ({
  lines: lines.filter((line) => line.startsWith("-A ")),
  drops: /^-P \S+ DROP$/.test(lines[0] ?? ""),
});
