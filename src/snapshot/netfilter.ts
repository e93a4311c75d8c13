// Gives the pure trace code access to the live rules and the kernel. Only the chains that a packet enters are listed,
// so neither time nor memory grows with the number of kube-proxy's endpoints.

import type { Programs } from "../host/programs.ts";
import { type ChainRef, chainKey, type ListedRules, noRules } from "../netfilter/chains.ts";
import { type Kernel, recordingKernel } from "../netfilter/kernel.ts";
import { findBaseChains, listChains, listSet } from "../netfilter/list-chains.ts";
import { type Netfilter, rulesetOf } from "../trace/listed.ts";

export const baseChainsOnly = (): ListedRules => ({ ...noRules(), baseChains: findBaseChains() });

/** Chains and sets are added to `listed` as they are fetched. */
export function openNetfilter(
  programs: Programs,
  kernel: Kernel = recordingKernel(),
  listed = baseChainsOnly(),
): Netfilter {
  const wanted = { chains: new Map<string, ChainRef>(), sets: new Map<string, ChainRef>() };
  let misses = 0;
  function want(kind: keyof typeof wanted, ref: ChainRef): void {
    wanted[kind].set(chainKey(ref), ref);
    misses++;
  }
  async function fetchWanted(): Promise<void> {
    const chains = [...wanted.chains.values()];
    const sets = [...wanted.sets.values()];
    for (const queue of Object.values(wanted)) queue.clear();
    await listChains(programs, chains, listed);
    for (const ref of sets) listed.sets.set(chainKey(ref), await listSet(programs, ref));
  }

  // Prefetch only iptables' base chains, which one run lists together. nft needs a run for each chain, which is slow on
  // a node with many Services.
  for (const base of listed.baseChains)
    if (base.backend !== "nftables" && !listed.chains.has(chainKey(base))) want("chains", base);
  return {
    kernel,
    ruleset: rulesetOf(listed, kernel, want),
    async settle(items, compute) {
      const results = new Map<number, ReturnType<typeof compute>>();
      // Run the first item alone. It fetches the chains that all items share, so the others are repeated less often.
      for (const batch of [items.slice(0, 1), items]) {
        while (batch.some((_, index) => !results.has(index))) {
          await fetchWanted();
          for (const [index, item] of batch.entries()) {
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
