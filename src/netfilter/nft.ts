// Runs the nft program and parses its output. Commands are sent as JSON, so that no text from outside is ever parsed as
// nft syntax.

import { closeSync, writeFileSync } from "node:fs";
import * as z from "zod/mini";
import { libc } from "../host/libc.ts";
import { outputOf, type Programs } from "../host/programs.ts";
import { decode } from "../host/schema.ts";
import type { Backend } from "../store/record.ts";
import { chainKey, HOOKS, type ListedRules, nftFamilyOf, noRules } from "./chains.ts";
import { hasTable, type TableName } from "./nf-tables.ts";

const MFD_CLOEXEC = 1;

// The output of `nft -j list`, of a chain, a set, a table or the whole ruleset:
//   {"nftables": [{"chain": {"family": "ip", "table": "t", "name": "c", "hook": "input", "prio": 0}}, {"rule": {…}}]}

const inTable = { family: z.string(), table: z.string() };
const flags = z.optional(z.union([z.string(), z.array(z.string())]));
const chain = z.object({
  ...inTable,
  name: z.string(),
  hook: z.optional(z.string()),
  type: z.optional(z.string()),
  prio: z.optional(z.int()),
  policy: z.optional(z.string()),
});
const rule = z.object({
  ...inTable,
  chain: z.string(),
  handle: z.int(),
  comment: z.optional(z.string()),
  expr: z.array(z.unknown()),
  /** Never in nft's JSON. Set for a rule that was translated from nft's text. */
  text: z.optional(z.string()),
});
const set = z.object({ ...inTable, name: z.string(), flags, elem: z.optional(z.array(z.unknown())) });
const table = z.object({ family: z.string(), name: z.string(), flags });
const document = z.object({
  nftables: z.array(z.partial(z.object({ table, chain, rule, set, map: set }))),
});

export type NftRule = z.output<typeof rule>;

/** The chains and rules of one table. */
export interface NftListing<Rule = NftRule> {
  chains: z.output<typeof chain>[];
  /** By chain, in order. */
  rules: Map<string, Rule[]>;
}

export type NftItems = z.output<typeof document>["nftables"];

export const listNftTable = async (programs: Programs, { family, name }: TableName): Promise<NftItems> =>
  parseNftItems(await outputOf(programs, "nft", ["-j", "list", "table", nftFamilyOf(family), name]));

export const listNftTableIfThere = async (programs: Programs, table: TableName): Promise<NftItems | undefined> =>
  hasTable(table) ? listNftTable(programs, table) : undefined;

/** Runs the commands as one transaction, and returns their number. */
export async function runNft(programs: Programs, commands: object[]): Promise<number> {
  if (commands.length === 0) return 0;
  // The input is a file in memory, because arguments have a size limit, and `-f -` reopens /dev/stdin, which fails on a
  // socket.
  const input = libc("memfd_create", Buffer.from("nft\0"), MFD_CLOEXEC);
  try {
    // Writing through the path leaves the descriptor's own offset at the start.
    writeFileSync(`/proc/self/fd/${input}`, JSON.stringify({ nftables: commands }));
    await outputOf(programs, "nft", ["-j", "-f", "-"], { input });
  } finally {
    closeSync(input);
  }
  return commands.length;
}

export const parseNftItems = (json: string): NftItems => decode(document, json).nftables;

export const nftListingOf = (items: NftItems): NftListing => ({
  chains: items.flatMap((item) => item.chain ?? []),
  rules: Map.groupBy(
    items.flatMap((item) => item.rule ?? []),
    ({ chain }) => chain,
  ),
});

/** `texts` has the text of each rule in nft syntax, by handle, which the JSON output lacks. */
export function listedRulesOf(items: NftItems, backend: Backend, texts?: Map<number, string>): ListedRules {
  const listed = noRules();
  const rulesIn = Map.groupBy(
    items.flatMap((item) => item.rule ?? []),
    (each) => chainKey({ ...each, backend, name: each.chain }),
  );
  const dormant = items.flatMap(({ table }) => (table && /dormant/.test(String(table.flags)) ? table : []));
  for (const { family, table, name, hook, type, prio = 0, policy } of items.flatMap((item) => item.chain ?? [])) {
    const ref = { backend, family, table, name };
    const rules = (rulesIn.get(chainKey(ref)) ?? []).map(({ handle, expr, text }) => ({
      text: text ?? texts?.get(handle) ?? `the rule with handle ${handle}`,
      expr,
    }));
    listed.chains.set(chainKey(ref), { rules });
    if (!hook || family === "arp" || dormant.some((each) => each.family === family && each.name === table)) continue;
    listed.baseChains.push({
      ...ref,
      hook: HOOKS.find((each) => each === hook) ?? "device",
      priority: prio,
      isNat: type === "nat",
      drops: policy === "drop",
    });
  }
  for (const listedSet of items.flatMap((item) => item.set ?? item.map ?? [])) {
    const isDynamic = /dynamic|timeout/.test(String(listedSet.flags));
    listed.sets.set(chainKey({ ...listedSet, backend }), isDynamic ? null : (listedSet.elem ?? []));
  }
  return listed;
}
