// Lists any chain, set or table of any backend, as plain data.

import { FAMILIES } from "../cni/address.ts";
import { distinctBy } from "../host/collections.ts";
import { attemptAsync, errorOf, okValue } from "../host/failure.ts";
import { outputOf, type Programs } from "../host/programs.ts";
import {
  type BaseChain,
  builtInChains,
  type ChainRef,
  chainKey,
  IPTABLES_TABLES,
  type IptablesChain,
  iptablesChainOf,
  type ListedRules,
  type NoChain,
} from "./chains.ts";
import { openTable } from "./iptables/restore.ts";
import { iptablesIn, isBefore18, legacyTables } from "./iptables/tools.ts";
import { ifNftablesAnswers, readBaseChains } from "./nf-tables.ts";
import { listedRulesOf, parseNftItems } from "./nft.ts";

export function findBaseChains(): BaseChain[] {
  const legacy = FAMILIES.flatMap((family) =>
    legacyTables(family).flatMap((table) => builtInChains("iptables-legacy", family, table)),
  );
  const native = ifNftablesAnswers(readBaseChains) ?? [];
  const isIptables = ({ family, table, name, hook }: (typeof native)[number]) =>
    /^ip6?$/.test(family) && IPTABLES_TABLES.has(table) && name === hook.toUpperCase();
  return [
    ...legacy,
    ...native.map((chain): BaseChain => ({ ...chain, backend: isIptables(chain) ? "iptables-nft" : "nftables" })),
  ];
}

/** Adds an entry to `into` for each of `refs`: the chain, or the reason why it could not be listed. */
export async function listChains(programs: Programs, refs: ChainRef[], into: ListedRules): Promise<void> {
  await Promise.all([...Map.groupBy(refs, tableKeyOf).values()].map((inTable) => listInTable(programs, inTable, into)));
}

export async function listSet(programs: Programs, ref: ChainRef): Promise<unknown[] | null> {
  for (const kind of ["set", "map"] as const) {
    const listed = await attemptAsync(() => listNative(programs, kind, ref));
    if (listed.ok) return listed.value.sets.get(chainKey(ref)) ?? null;
  }
  return null;
}

/** Lists every table that has a base chain. A table that fails is skipped, and `listChains` later records why. */
export async function listTables(programs: Programs, into: ListedRules): Promise<void> {
  for (const ref of distinctBy(into.baseChains, tableKeyOf)) {
    await attemptAsync(async () => {
      const native = ref.backend === "nftables" ? await listNative(programs, "table", ref) : undefined;
      for (const [key, chain] of native?.chains ?? (await listIptables(programs, ref))) into.chains.set(key, chain);
      for (const [key, set] of native?.sets ?? []) into.sets.set(key, set);
    });
  }
}

const tableKeyOf = (ref: ChainRef) => chainKey({ ...ref, name: "" });

/** Falls back to nft for a chain that iptables cannot print because it has a native nftables rule. */
async function listInTable(programs: Programs, refs: ChainRef[], into: ListedRules): Promise<void> {
  const names = refs.map(({ name }) => name);
  const listed = await attemptAsync(async () => refs[0] && listIptables(programs, refs[0], names));
  for (const ref of refs) {
    const key = chainKey(ref);
    const chain = okValue(listed)?.get(key);
    const needsNft = !chain && ref.backend !== "iptables-legacy";
    const native = needsNft ? await attemptAsync(() => listNative(programs, "chain", ref)) : undefined;
    // If iptables listed the table, nft's failure is ignored: the name may be an extension's target, not a chain.
    const failure = errorOf(listed) ?? (ref.backend === "nftables" ? errorOf(native) : undefined);
    const noChain: NoChain = failure
      ? { text: `it cannot be listed: ${failure.message}`, isUnread: true }
      : {
          text: "it is neither a chain nor a target that ledger knows",
          isUnread: into.baseChains.some((base) => chainKey(base) === key),
        };
    into.chains.set(key, chain ?? okValue(native)?.chains.get(key) ?? noChain);
  }
}

/** Lists the named chains of the table that `ref` is in, or without `names` all of its chains. */
async function listIptables(programs: Programs, ref: ChainRef, names?: string[]): Promise<Map<string, IptablesChain>> {
  if (ref.backend === "nftables") return new Map();
  const iptables = await iptablesIn(programs, ref.backend);
  if (!iptables) throw new Error(`${ref.backend} is not installed`);
  const table = openTable(programs, iptables, ref.family === "ip6" ? "ipv6" : "ipv4", ref.table);
  const options = { keepsAll: true };
  const listing = names ? await table.list(names, options) : (await table.save(options)).listing;
  // kube-proxy brings its own iptables. Versions up to 1.8.7 print its rules without their ports and marks.
  const isKube = (name: string) => name.startsWith("KUBE-") && ref.backend === "iptables-nft";
  const isOld = listing.keys().some(isKube) && (await isBefore18(8, programs, iptables));
  return new Map(
    [...listing].map(([name, lines]) => [
      chainKey({ ...ref, name }),
      { ...iptablesChainOf(lines), mayHaveLostMatches: (isOld && isKube(name)) || undefined },
    ]),
  );
}

async function listNative(
  programs: Programs,
  kind: "table" | "chain" | "set" | "map",
  ref: ChainRef,
): Promise<ListedRules> {
  const { family, table, name } = ref;
  const object = kind === "table" ? { family, name: table } : { family, table, name };
  // The command is JSON, so that no name is ever parsed as nft syntax.
  const command = JSON.stringify({ nftables: [{ list: { [kind]: object } }] });
  const items = parseNftItems(await outputOf(programs, "nft", ["-j", command]));
  const texts = items.some(({ rule }) => rule) ? await nativeTexts(programs, kind, Object.values(object)) : undefined;
  return listedRulesOf(items, ref.backend, texts);
}

/** The text of each rule in nft syntax, by handle. Empty if a name could be misread as nft syntax. */
async function nativeTexts(programs: Programs, kind: string, names: string[]): Promise<Map<number, string>> {
  const isPlain = names.every((word) => /^[a-zA-Z_][\w./-]*$/.test(word));
  const listed = isPlain
    ? await attemptAsync(() => outputOf(programs, "nft", ["-a", "list", kind, ...names]))
    : undefined;
  const lines = (okValue(listed) ?? "").matchAll(/^\t\t(.*) # handle (\d+)$/gm);
  return new Map([...lines].map(([, text = "", handle]) => [Number(handle), text]));
}
