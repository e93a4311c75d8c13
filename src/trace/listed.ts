// Turns listed chains and sets into a ruleset that the trace can walk.

import {
  type ChainRef,
  chainKey,
  type IptablesChain,
  type ListedRules,
  type NativeChain,
} from "../netfilter/chains.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import { type Ipsets, parseIptablesRule } from "./iptables.ts";
import { parseNftRule } from "./nftables.ts";
import { type PathChain, pathChainOf, type Ruleset } from "./ruleset.ts";

/** A node's rules and its kernel, live or as they were saved. */
export interface Netfilter {
  kernel: Kernel;
  ruleset: Ruleset;
  /** Runs `compute` on each item. If it needs a chain or a set that is not listed yet, lists that and runs it again. */
  settle<Item, Value>(items: Item[], compute: (item: Item) => Value): Promise<Value[]>;
}

/**
 * Parses each chain when a packet first enters it. `onMiss` is called for each chain or set that has not been listed.
 */
export function rulesetOf(
  listed: ListedRules,
  ipsets: Ipsets,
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
    const rules = chain.lines.map((line) => parseIptablesRule(line, ipsets, chain.mayHaveLostMatches));
    return pathChainOf(rules, chain.drops);
  }
  return {
    baseChains: listed.baseChains,
    chainAt(ref) {
      const key = chainKey(ref);
      const chain = listed.chains.get(key);
      if (!chain) {
        onMiss("chains", ref);
        return { text: "it is neither a chain that was read nor a target that ledger knows" };
      }
      if ("text" in chain) return chain;
      const known = parsed.get(key) ?? parse(ref, chain);
      parsed.set(key, known);
      return known;
    },
  };
}
