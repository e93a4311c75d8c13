import {
  type ChainRef,
  chainKey,
  type IptablesChain,
  type ListedRules,
  type NativeChain,
} from "../netfilter/chains.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import { type IpsetTest, parseIptablesRule } from "./iptables.ts";
import { parseNftRule } from "./nftables.ts";
import { type PathChain, pathChainOf, type Ruleset } from "./ruleset.ts";

/** Parses each chain when a packet first meets it. `onMiss` hears of the chains and sets that are not listed. */
export function rulesetOf(
  listed: ListedRules,
  isInIpset: IpsetTest,
  onMiss: (kind: "chains" | "sets", ref: ChainRef) => void = () => undefined,
): Ruleset {
  const parsed = new Map<string, PathChain>();

  function setAt(ref: ChainRef): unknown[] | undefined {
    if (!listed.sets.has(chainKey(ref))) onMiss("sets", ref);
    return listed.sets.get(chainKey(ref)) ?? undefined;
  }
  function parse(ref: ChainRef, chain: IptablesChain | NativeChain): PathChain {
    if ("rules" in chain)
      return pathChainOf(
        chain.rules.map(({ text, expr }) => parseNftRule(text, expr, (name) => setAt({ ...ref, name }))),
      );
    const rules = chain.lines.map((line) => parseIptablesRule(line, isInIpset, chain.mayHaveLostMatches));
    return pathChainOf(rules, chain.drops);
  }
  return {
    baseChains: listed.baseChains,
    chainAt(ref) {
      const key = chainKey(ref);
      const chain = listed.chains.get(key);
      if (!chain) onMiss("chains", ref);
      if (!chain || "text" in chain)
        return chain ?? { text: "it is no chain that was read, and no target that ledger knows" };
      const known = parsed.get(key) ?? parse(ref, chain);
      parsed.set(key, known);
      return known;
    },
  };
}

/** A node's rules and its kernel, live or as they were saved. */
export interface Netfilter {
  kernel: Kernel;
  ruleset: Ruleset;
  /** Runs `compute` on each item, again and again until it has had every chain and set that it asks for. */
  settle<Item, Value>(items: Item[], compute: (item: Item) => Value): Promise<Value[]>;
}
