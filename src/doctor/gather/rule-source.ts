// Lists just the chains that a packet meets, so that neither time nor memory grows with kube-proxy's endpoints.

import * as z from "zod/mini";
import type { Family } from "../../cni/address.ts";
import { FAMILIES } from "../../cni/address.ts";
import { decode } from "../../cni/schema.ts";
import { attemptAsync } from "../../host/attempt.ts";
import { memoized } from "../../host/collections.ts";
import type { Programs } from "../../host/programs.ts";
import { outputOf } from "../../host/programs.ts";
import type { BaseChain, Hook, Ref } from "../../netfilter/chains.ts";
import { keyOf } from "../../netfilter/chains.ts";
import { isInIpset } from "../../netfilter/ipset.ts";
import { openTable } from "../../netfilter/iptables/restore.ts";
import { iptablesIn, isBefore18, legacyTables } from "../../netfilter/iptables/tools.ts";
import { ifNftablesAnswers, readBaseChains } from "../../netfilter/nf-tables.ts";
import { parseNftListing } from "../../netfilter/nft-listing.ts";
import { parseIptablesRule } from "../../trace/iptables.ts";
import { list } from "../../trace/nft-expressions.ts";
import { parseNftRule } from "../../trace/nftables.ts";
import type { NoChain, PathChain, Ruleset } from "../../trace/ruleset.ts";
import { chainOf } from "../../trace/ruleset.ts";

/** iptables' tables, each with its priority and its built-in chains. */
const TABLES: Record<string, [number, Hook[]]> = {
  raw: [-300, ["prerouting", "output"]],
  mangle: [-150, ["prerouting", "input", "forward", "output", "postrouting"]],
  nat: [-100, ["prerouting", "input", "output", "postrouting"]],
  filter: [0, ["input", "forward", "output"]],
  security: [50, ["input", "forward", "output"]],
};

const ipFamilyOf = ({ family }: Ref): Family => (family === "ip6" ? "ipv6" : "ipv4");

function findBaseChains(): BaseChain[] {
  const legacy = FAMILIES.flatMap((family) =>
    legacyTables(family).flatMap((table) => {
      const [priority = 0, hooks = []] = TABLES[table] ?? [];
      return hooks.map(
        (hook): BaseChain => ({
          ...{
            backend: "iptables-legacy",
            family: family === "ipv6" ? "ip6" : "ip",
            table,
            name: hook.toUpperCase(),
            hook,
          },
          ...{
            isNat: table === "nat",
            priority: table === "nat" && (hook === "input" || hook === "postrouting") ? 100 : priority,
          },
        }),
      );
    }),
  );
  const native = ifNftablesAnswers(readBaseChains) ?? [];
  const isIptables = ({ family, table, name, hook }: (typeof native)[number]) =>
    /^ip6?$/.test(family) && table in TABLES && name === hook.toUpperCase();
  return [
    ...legacy,
    ...native.map((chain): BaseChain => ({ ...chain, backend: isIptables(chain) ? "iptables-nft" : "nftables" })),
  ];
}

const set = z.object({ flags: z.optional(z.union([z.string(), z.array(z.string())])), elem: z.optional(list) });
const setDocument = z.object({ nftables: z.array(z.object({ set: z.optional(set), map: z.optional(set) })) });

export interface RuleSource {
  ruleset: Ruleset;
  /** Runs `compute` on each item, again and again until it has had every chain and set that it asks for. */
  settle<Item, Result>(items: Item[], compute: (item: Item) => Result): Promise<Result[]>;
}

export function openRuleSource(programs: Programs): RuleSource {
  const chains = new Map<string, PathChain | NoChain>();
  const sets = new Map<string, unknown[] | undefined>();
  const wanted = { chains: new Map<string, Ref>(), sets: new Map<string, Ref>() };
  let misses = 0;
  const lookUp = <Value>(known: Map<string, Value>, queue: Map<string, Ref>, ref: Ref) => {
    const key = keyOf(ref);
    if (!known.has(key)) misses += queue.set(key, ref).size;
    return known.get(key);
  };

  /** As JSON, so that no name is ever parsed as nft syntax. */
  const nftList = (kind: string, { family, table, name }: Ref) =>
    outputOf(programs, "nft", ["-j", JSON.stringify({ nftables: [{ list: { [kind]: { family, table, name } } }] })]);

  async function readNative(ref: Ref): Promise<PathChain> {
    const rules = parseNftListing(await nftList("chain", ref)).rules.get(ref.name) ?? [];
    const texts = rules.length > 0 ? await nativeTexts(programs, ref) : new Map<number, string>();
    const readSet = (name: string) => lookUp(sets, wanted.sets, { ...ref, name });
    return chainOf(
      rules.map(({ handle, expr }) =>
        parseNftRule(texts.get(handle) ?? `the rule with handle ${handle}`, expr, readSet),
      ),
    );
  }

  async function readSet(ref: Ref): Promise<unknown[] | undefined> {
    for (const kind of ["set", "map"] as const) {
      const listed = await attemptAsync(async () =>
        decode(setDocument, await nftList(kind, ref)).nftables.flatMap((item) => item[kind] ?? []),
      );
      const [found] = listed.ok ? listed.value : [];
      if (found) return /dynamic|timeout/.test(String(found.flags)) ? undefined : (found.elem ?? []);
    }
    return undefined;
  }

  /** Chains of one table. One that iptables cannot show, for a native rule in it, is left to nft. */
  async function readChains(refs: Ref[]): Promise<void> {
    const listed = await attemptAsync(() => readIptables(programs, refs));
    for (const ref of refs) {
      const chain = listed.ok ? listed.value.get(ref.name) : undefined;
      const native = chain || ref.backend === "iptables-legacy" ? undefined : await attemptAsync(() => readNative(ref));
      // iptables has shown the rest of the table, so a name that it lacks may be a target of some extension's.
      const failure = listed.ok ? ref.backend === "nftables" && native : listed;
      const none: NoChain =
        failure && !failure.ok
          ? { text: `it cannot be listed: ${failure.why}`, isUnread: true }
          : {
              text: "it is no chain, and no target that ledger knows",
              isUnread: baseChains.some((base) => keyOf(base) === keyOf(ref)),
            };
      chains.set(keyOf(ref), chain ?? (native?.ok ? native.value : none));
    }
  }

  async function fetchWanted(): Promise<void> {
    const [chainRefs, setRefs] = [[...wanted.chains.values()], [...wanted.sets.values()]];
    for (const queue of Object.values(wanted)) queue.clear();
    const byTable = Map.groupBy(chainRefs, (ref) => keyOf({ ...ref, name: "" }));
    await Promise.all([...byTable.values()].map(readChains));
    for (const ref of setRefs) sets.set(keyOf(ref), await readSet(ref));
  }

  const baseChains = findBaseChains();
  // iptables lists a table's chains in one run. nft takes a run for each, which is slow beside many Services.
  for (const base of baseChains) if (base.backend !== "nftables") wanted.chains.set(keyOf(base), base);
  return {
    ruleset: { baseChains, chainAt: (ref) => lookUp(chains, wanted.chains, ref) ?? { text: "it is not listed yet" } },
    async settle(items, compute) {
      const results = new Map<number, ReturnType<typeof compute>>();
      // The first fetches what all have in common, which spares the others most of their repeats.
      for (const some of [items.slice(0, 1), items]) {
        while (some.some((_, index) => !results.has(index))) {
          await fetchWanted();
          for (const [index, item] of some.entries()) {
            if (results.has(index)) continue;
            misses = 0;
            const result = compute(item);
            if (misses === 0) results.set(index, result);
          }
        }
      }
      return [...results].sort(([a], [b]) => a - b).map(([, result]) => result);
    },
  };
}

async function readIptables(programs: Programs, refs: Ref[]): Promise<Map<string, PathChain>> {
  const [first] = refs;
  if (!first || first.backend === "nftables") return new Map();
  const iptables = await iptablesIn(programs, first.backend);
  if (!iptables) throw new Error(`${first.backend} is not installed`);
  const listing = await openTable(programs, iptables, ipFamilyOf(first), first.table).list(
    refs.map(({ name }) => name),
    { keepsAll: true },
  );
  // kube-proxy brings an iptables of its own, whose rules 1.8.7 and older print without their ports and marks.
  const isKube = (name: string) => name.startsWith("KUBE-") && first.backend === "iptables-nft";
  const isOld = refs.some(({ name }) => isKube(name)) && (await isBefore18(8, programs, iptables));
  const isInSet = memoized(isInIpset);
  return new Map(
    [...listing].map(([name, lines]) => {
      const rules = lines
        .filter((line) => line.startsWith("-A "))
        .map((line) => parseIptablesRule(line, isInSet, isOld && isKube(name)));
      return [name, chainOf(rules, lines[0] === `-P ${name} DROP`)];
    }),
  );
}

/** By handle, each rule in nft's own words, which its JSON lacks. A name that nft could misread gets none. */
async function nativeTexts(programs: Programs, { family, table, name }: Ref): Promise<Map<number, string>> {
  const isPlain = [table, name].every((word) => /^[a-zA-Z_][\w./-]*$/.test(word));
  const listed = isPlain
    ? await attemptAsync(() => outputOf(programs, "nft", ["-a", "list", "chain", family, table, name]))
    : undefined;
  const lines = (listed?.ok ? listed.value : "").matchAll(/^\t\t(.*) # handle (\d+)$/gm);
  return new Map([...lines].map(([, text = "", handle]) => [Number(handle), text]));
}
