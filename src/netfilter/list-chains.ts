// Lists any chain, set or table of any backend, as plain data.

import { FAMILIES } from "../cni/address.ts";
import { distinctBy } from "../host/collections.ts";
import { attemptAsync } from "../host/failure.ts";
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

const tableKeyOf = (ref: ChainRef) => chainKey({ ...ref, name: "" });

/** Each of these ends up in `into`, if only with why it could not be listed. */
export async function listChains(programs: Programs, refs: ChainRef[], into: ListedRules): Promise<void> {
  await Promise.all([...Map.groupBy(refs, tableKeyOf).values()].map((some) => listInTable(programs, some, into)));
}

/** A chain that iptables cannot show, for a native rule in it, is left to nft. */
async function listInTable(programs: Programs, refs: ChainRef[], into: ListedRules): Promise<void> {
  const names = refs.map(({ name }) => name);
  const listed = await attemptAsync(async () => refs[0] && listIptables(programs, refs[0], names));
  for (const ref of refs) {
    const key = chainKey(ref);
    const chain = listed.ok ? listed.value?.get(key) : undefined;
    const isLeftToNft = !chain && ref.backend !== "iptables-legacy";
    const native = isLeftToNft ? await attemptAsync(() => listNative(programs, "chain", ref)) : undefined;
    // iptables has shown the rest of the table, so a name that it lacks may be a target of some extension's.
    const failure = listed.ok ? ref.backend === "nftables" && native : listed;
    const none: NoChain =
      failure && !failure.ok
        ? { text: `it cannot be listed: ${failure.error.message}`, isUnread: true }
        : {
            text: "it is no chain, and no target that ledger knows",
            isUnread: into.baseChains.some((base) => chainKey(base) === key),
          };
    into.chains.set(key, chain ?? (native?.ok ? native.value.chains.get(key) : undefined) ?? none);
  }
}

export async function listSet(programs: Programs, ref: ChainRef): Promise<unknown[] | null> {
  for (const kind of ["set", "map"] as const) {
    const listed = await attemptAsync(() => listNative(programs, kind, ref));
    if (listed.ok) return listed.value.sets.get(chainKey(ref)) ?? null;
  }
  return null;
}

/** Every table that has a base chain. One that cannot be listed whole is left for `listChains`, which says why. */
export async function listTables(programs: Programs, into: ListedRules): Promise<void> {
  for (const ref of distinctBy(into.baseChains, tableKeyOf)) {
    await attemptAsync(async () => {
      const native = ref.backend === "nftables" ? await listNative(programs, "table", ref) : undefined;
      for (const [key, chain] of native?.chains ?? (await listIptables(programs, ref))) into.chains.set(key, chain);
      for (const [key, set] of native?.sets ?? []) into.sets.set(key, set);
    });
  }
}

/** Those chains of the table that `ref` is in, or else all of them. */
async function listIptables(programs: Programs, ref: ChainRef, names?: string[]): Promise<Map<string, IptablesChain>> {
  if (ref.backend === "nftables") return new Map();
  const iptables = await iptablesIn(programs, ref.backend);
  if (!iptables) throw new Error(`${ref.backend} is not installed`);
  const table = openTable(programs, iptables, ref.family === "ip6" ? "ipv6" : "ipv4", ref.table);
  const options = { keepsAll: true };
  const listing = names ? await table.list(names, options) : (await table.save(options)).listing;
  // kube-proxy brings an iptables of its own, whose rules 1.8.7 and older print without their ports and marks.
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
  // As JSON, so that no name is ever parsed as nft syntax.
  const command = JSON.stringify({ nftables: [{ list: { [kind]: object } }] });
  const items = parseNftItems(await outputOf(programs, "nft", ["-j", command]));
  const texts = items.some(({ rule }) => rule) ? await nativeTexts(programs, kind, Object.values(object)) : undefined;
  return listedRulesOf(items, ref.backend, texts);
}

/** By handle, each rule in nft's own words. A name that nft could misread gets none. */
async function nativeTexts(programs: Programs, kind: string, names: string[]): Promise<Map<number, string>> {
  const isPlain = names.every((word) => /^[a-zA-Z_][\w./-]*$/.test(word));
  const listed = isPlain
    ? await attemptAsync(() => outputOf(programs, "nft", ["-a", "list", kind, ...names]))
    : undefined;
  const lines = (listed?.ok ? listed.value : "").matchAll(/^\t\t(.*) # handle (\d+)$/gm);
  return new Map([...lines].map(([, text = "", handle]) => [Number(handle), text]));
}
