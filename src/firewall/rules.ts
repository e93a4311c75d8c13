// What every backend's rules come to once they are read.

import type { Family } from "../cni/address.ts";
import type { Forward } from "../cni/ports.ts";
import type { Backend, Cut, RemovedRule } from "../store/formats.ts";

export interface Rule extends RemovedRule {
  /** A `jump` leads into the owner's chain; a `helper` marks or masquerades. */
  role: "jump" | "dnat" | "helper";
  /** The pod address that it names. */
  address?: string;
  forward?: Forward;
  /** The host ports that it matches, such as `80/tcp`. Undefined matches all. */
  ports?: string[];
  /** A jump's further matches, from portmap's `conditionsV4` or `conditionsV6`. */
  conditions?: string;
}

/** What one plugin wrote for one container in one table. */
export interface RuleGroup {
  backend: Backend;
  family: Family;
  purpose: "hostport" | "masquerade";
  /** The container's own chain. nftables has none. */
  chain?: string;
  /** The hash of its owner. An owner that a comment names in full, and that fits it, is in `id` and `network`. */
  fingerprint?: string;
  id?: string;
  network?: string;
  /** The start of an ID that the comment cuts short. */
  idPrefix?: string;
  rules: Rule[];
  /** What was not understood. A group with a doubt is never removed by a sweep. */
  doubts: string[];
}

export interface Table {
  backend: Backend;
  family: Family;
  groups: RuleGroup[];
  /** Missing shared rules, without which no pod's hostPort works. */
  gaps: string[];
  /** Others' rules in the chain that every hostPort packet passes. */
  foreign: string[];
  /** The text of all rules in each chain that pods share, in order. */
  shared: Record<string, string[]>;
}

export interface RuleReading {
  tables: Table[];
  /** One for each table that could not be read, and so is not among `tables`. */
  failures: { backend?: Backend; why: string }[];
}

export interface Reach {
  /**
   * `jumps` lists the shared chain and what it leads to, `entries` adds the ways into it and ipMasq's rules, and
   * `table` lists everything, which takes seconds beside kube-proxy. `peek` follows no jump.
   */
  depth: "peek" | "jumps" | "entries" | "table";
  /** An owner whose chain is listed even if nothing jumps to it. */
  fingerprint?: string;
}

/** One way to reach the kernel's rules. */
export interface Driver {
  backend: Backend;
  families: readonly Family[];
  program: string;
  read(reach: Reach): Promise<Table[]>;
  /** All or nothing. */
  remove(cuts: Cut[]): Promise<void>;
  /** Adds those of the rules that are absent, and returns how many that was. */
  putBack(cuts: Cut[]): Promise<number>;
}

export interface Route {
  group: RuleGroup;
  rule: Rule;
  forward: Forward;
  jump?: Rule;
}

export const portKey = (protocol: string, port: number | string): string => `${port}/${protocol}`;

/** The DNAT rules that a packet can reach, in the order in which it meets them. */
export function routesOf(groups: RuleGroup[]): Route[] {
  const routes = groups.flatMap((group) =>
    group.rules.flatMap((rule): Route[] => {
      const { forward } = rule;
      if (!forward) return [];
      if (!group.chain) return [{ group, rule, forward }];
      const port = portKey(forward.protocol, forward.hostPort);
      const jump = group.rules.find(({ role, ports }) => role === "jump" && (ports?.includes(port) ?? true));
      return jump ? [{ group, rule, forward, jump }] : [];
    }),
  );
  const rank = ({ jump, rule }: Route) => jump?.position ?? (rule.chain === "hostip_hostports" ? 0 : 1);
  return routes.sort((a, b) => rank(a) - rank(b) || a.rule.position - b.rule.position);
}

export const forwardsOf = (groups: RuleGroup[]): Forward[] =>
  groups.flatMap((group) => group.rules.flatMap((rule) => rule.forward ?? []));

export const reachableForwards = (groups: RuleGroup[]): Forward[] => routesOf(groups).map(({ forward }) => forward);

export const describeTable = ({ backend, family }: Pick<Table, "backend" | "family">): string => `${backend} ${family}`;
