// The types that every writer's rules are parsed into, in either backend.
//
// Each writer in writers.ts has a parser that turns its rules into groups, and a driver that lists and changes them.
// Verdicts, the journal and packet traces know only these types.

import * as z from "zod/mini";
import { addressSchema, type Family } from "../cni/address.ts";
import { type Forward, mappingSchema } from "../cni/ports.ts";
import { chainFingerprint, HOST_IP_CHAIN } from "../cni/rule-names.ts";
import { indexBy } from "../host/collections.ts";
import { type Infer, maybeText, unsavedText } from "../host/schema.ts";
import type { placedRuleSchema } from "../store/formats.ts";
import type { Backend } from "../store/record.ts";

/** One writer's rules in one backend and family. */
export interface TableRef {
  /** The writer's `name`, as in writers.ts. */
  writer: string;
  backend: Backend;
  family: Family;
}

/** A rule with its place in its chain. */
export type PlacedRule = Infer<typeof placedRuleSchema>;

/** One owner's rules that are removed from one table, or put back into it. */
export interface TableRules extends TableRef {
  rules: PlacedRule[];
  /** The rules serve whichever container has their target address. */
  isShared?: boolean;
  /** The owner's own chain, if it is deleted too. */
  dropsChain?: string;
}

export interface Rule extends PlacedRule {
  /** A `jump` leads into the owner's chain; a `helper` marks or masquerades. */
  role: "jump" | "dnat" | "helper";
  /** The pod address that it names. */
  address?: string;
  forward?: Forward;
  /** The host ports that it matches, such as `80/tcp`. Undefined matches all. */
  ports?: string[];
  /** A jump's further matches, from portmap's `conditionsV4` or `conditionsV6`. */
  conditions?: string;
  /** For a DNAT in a chain that a whole network shares, the first jump that leads its port there. */
  via?: Rule;
  /** The rule is a DNAT in a chain that a whole network shares, and no jump leads its port there. */
  isCutOff?: boolean;
  /** The rule's packets are meant to pass it by, and go to the writer's proxy. */
  isProxied?: boolean;
}

/** What one writer wrote for one container in one table. A rule for a port range is in `rules` once for each port. */
export interface RuleGroup extends TableRef {
  purpose: "hostport" | "masquerade";
  /** The container's own chain. nftables has none. */
  chain?: string;
  /**
   * The hash that names the owner. If a comment names the owner in full and matches the hash, `id` and `network` are
   * set too.
   */
  fingerprint?: string;
  id?: string;
  network?: string;
  /** If the hash covers more than the owner's ID: the candidates for the rest of its input. */
  salts?: string[];
  /** The one address that the rules lead to. If the group names no known owner, it is judged by this address alone. */
  target?: string;
  /**
   * The writer does not repeat a rule that already exists. So the group may serve a later container at that address,
   * whichever owner it names.
   */
  isShared?: boolean;
  /** The bridge that the rule names as its target's. */
  bridge?: string;
  /** The target of another rule for the same port, if the filter table accepts that rule's packets and not this one's. */
  movedTo?: string;
  /** The start of the ID, if the comment was cut short. */
  idPrefix?: string;
  rules: Rule[];
  /** What the parser did not understand. A sweep never removes a group that has a doubt. */
  doubts: string[];
}

/** A jump that was written for one container, and leads into a chain that its whole network shares. */
export interface NetworkJump extends PlacedRule {
  /** `id` and `network` are known only in iptables, from the rule's comment. */
  id?: string;
  network?: string;
  /** The positions in `groups` of the DNAT rules that it leads to. */
  leadsTo: number[];
}

export interface Table extends TableRef {
  groups: RuleGroup[];
  /** Missing shared rules, without which no pod's hostPort works. */
  missingSharedRules: string[];
  /** Other programs' rules in the chain that every hostPort packet passes. */
  foreign: string[];
  /** Why an owner may have a DNAT rule or a jump that is missing from `groups`, by the owner's fingerprint or ID. */
  unclear: Map<string, string>;
  /** iptables cannot list the whole table, because nft has written to it. Set only by a listing of depth `table`. */
  isIncompatible?: boolean;
  networkJumps?: NetworkJump[];
  /** The text of all rules in each chain that pods share, in order. */
  shared: Record<string, string[]>;
}

/** One container's ports, as saved on disk by a writer that does not pass them to CNI plugins. */
export const savedPortsSchema = () =>
  z.object({
    writer: writerSchema(),
    id: z.string(),
    network: maybeText(),
    /** Empty if CNI assigned the addresses. */
    addresses: z.array(addressSchema()),
    mappings: z.array(mappingSchema()),
    writtenMs: z.number(),
    /** The file from which the writer would restore a dead container's rules, and the lock that guards it. */
    file: z.optional(z.object({ path: z.string(), text: unsavedText(), lock: z.string() })),
  });
export type SavedPorts = Infer<typeof savedPortsSchema>;

/** A table that could not be read. Without `family` it may be of either. */
export interface UnreadTable {
  backend?: Backend;
  family?: Family;
  why: string;
}

export interface RuleReading {
  tables: Table[];
  failures: UnreadTable[];
}

export interface DnatPath {
  group: RuleGroup;
  rule: Rule;
  forward: Forward;
  jump?: Rule;
}

export const failureIn = ({ failures }: RuleReading, families: Family[]): UnreadTable | undefined =>
  failures.find(({ family }) => !family || families.includes(family));

/** Why this attachment may have rules in this family that were not recognised. Undefined if it has none. */
export function whyUnclear({ tables }: RuleReading, { id, network }: { id: string; network: string }, family: Family) {
  const keys = [id, chainFingerprint(network, id)];
  return tables.flatMap((table) =>
    table.family === family ? keys.flatMap((key) => table.unclear.get(key) ?? []) : [],
  )[0];
}

export const portKey = (protocol: string, port: number | string): string => `${port}/${protocol}`;

/** The DNAT rules that a packet can reach, in the order in which it meets them. */
export function dnatPathsOf(groups: RuleGroup[]): DnatPath[] {
  const paths = groups.flatMap((group) => {
    const jumps = group.rules.filter(({ role }) => role === "jump");
    const jumpsFor = indexBy(jumps, ({ ports }) => ports ?? []);
    const forAllPorts = jumps.find(({ ports }) => !ports);
    return group.rules.flatMap((rule): DnatPath[] => {
      const { forward } = rule;
      if (!forward || rule.isCutOff) return [];
      if (!group.chain) return [{ group, rule, forward, jump: rule.via }];
      const [forPort] = jumpsFor(portKey(forward.protocol, forward.hostPort));
      const jump = forAllPorts && (!forPort || forAllPorts.position < forPort.position) ? forAllPorts : forPort;
      return jump ? [{ group, rule, forward, jump }] : [];
    });
  });
  const rank = ({ jump, rule }: DnatPath) => jump?.position ?? (rule.chain === HOST_IP_CHAIN ? 0 : 1);
  return paths.sort((a, b) => rank(a) - rank(b) || a.rule.position - b.rule.position);
}

export const forwardsOf = (groups: RuleGroup[]): Forward[] =>
  groups.flatMap((group) => group.rules.flatMap((rule) => rule.forward ?? []));

export const reachableForwards = (groups: RuleGroup[]): Forward[] => dnatPathsOf(groups).map(({ forward }) => forward);

/** Messages, JSON output and stored rules omit the writer's name if it is portmap. */
export const writerShown = (writer?: string): string | undefined => (writer === "portmap" ? undefined : writer);
export const writerMeant = (shown?: string): string => shown ?? "portmap";

export const writerSchema = () => z.codec(maybeText(), z.string(), { decode: writerMeant, encode: writerShown });

export const describeBackend = ({ writer, backend }: { writer?: string; backend: Backend }): string =>
  writerShown(writer) ? `${writer}'s ${backend}` : backend;

export const describeTable = (table: { writer?: string; backend: Backend; family: Family }): string =>
  `${describeBackend(table)} ${table.family}`;

export const tableRefOf = ({ writer, backend, family }: TableRef): TableRef => ({ writer, backend, family });

/** Whether the rule has a position in a chain. An element of an nftables map has none. */
export const hasPosition = ({ group, jump }: DnatPath): boolean => !group.isShared || jump !== undefined;
