// Lets the pure trace ask the kernel. Only the chains that a packet meets are listed, so that neither time nor memory
// grows with kube-proxy's endpoints.

import type { Programs } from "../host/programs.ts";
import { type ChainRef, chainKey, type ListedRules, noRules } from "../netfilter/chains.ts";
import { type Kernel, recordingKernel } from "../netfilter/kernel.ts";
import { findBaseChains, listChains, listSet } from "../netfilter/list-chains.ts";
import { type Netfilter, rulesetOf } from "../trace/listed.ts";

export const baseChainsOnly = (): ListedRules => ({ ...noRules(), baseChains: findBaseChains() });

/** What it lists goes into `listed`. */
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

  // iptables lists a table's chains in one run. nft takes a run for each, which is slow beside many Services.
  for (const base of listed.baseChains)
    if (base.backend !== "nftables" && !listed.chains.has(chainKey(base))) want("chains", base);
  return {
    kernel,
    ruleset: rulesetOf(listed, kernel.isInIpset, want),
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
