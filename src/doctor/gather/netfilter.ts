// Lets the pure trace ask the kernel. Only the chains that a packet meets are listed, so that neither time nor memory
// grows with kube-proxy's endpoints.

import { memoized, memoizedByValue, once } from "../../host/collections.ts";
import { attempt, okValue } from "../../host/failure.ts";
import type { Programs } from "../../host/programs.ts";
import { keyOf, type ListedRules, noRules, type Ref } from "../../netfilter/chains.ts";
import { isInIpset } from "../../netfilter/ipset.ts";
import { findBaseChains, listChains, listSet } from "../../netfilter/list-chains.ts";
import { hairpins, isFiltered, isPromiscuous } from "../../netns/bridges.ts";
import { readInside } from "../../netns/listeners.ts";
import { type Arrival, isRoutedByPort, isSysctlOn, readGateway, readRoute } from "../../netns/routes.ts";
import type { Kernel, Netfilter } from "../../trace/kernel.ts";
import { rulesetOf } from "../../trace/listed.ts";

function linkIndexTo(address: string, arrival?: Arrival): number | undefined {
  const route = readRoute(address, { arrival });
  return route && (route.linkIndex ?? 0);
}

export function openKernel(): Kernel {
  const routeTo = memoizedByValue(linkIndexTo);
  const byPort = once(() => attempt(isRoutedByPort));
  /** Few nodes route by port. On the others, one answer serves thousands of ports. */
  function whatRoutingSees(arrival: Arrival): Arrival {
    const known = byPort();
    return known.ok && !known.value ? { ...arrival, sourcePort: 0, destinationPort: 0 } : arrival;
  }
  return {
    routeTo: (address, arrival) => routeTo(address, arrival && whatRoutingSees(arrival)),
    isOn: memoized(isSysctlOn),
    isFiltered,
    isPromiscuous,
    hairpins,
    isInIpset: memoizedByValue(isInIpset),
    gatewayOf: readGateway,
    insideOf(pid) {
      const inside = attempt(() => readInside(pid));
      return okValue(inside);
    },
  };
}

export const baseChainsOnly = (): ListedRules => ({ ...noRules(), baseChains: findBaseChains() });

/** What it lists goes into `listed`. */
export function openNetfilter(programs: Programs, kernel = openKernel(), listed = baseChainsOnly()): Netfilter {
  const wanted = { chains: new Map<string, Ref>(), sets: new Map<string, Ref>() };
  let misses = 0;
  function want(kind: keyof typeof wanted, ref: Ref): void {
    wanted[kind].set(keyOf(ref), ref);
    misses++;
  }
  async function fetchWanted(): Promise<void> {
    const chains = [...wanted.chains.values()];
    const sets = [...wanted.sets.values()];
    for (const queue of Object.values(wanted)) queue.clear();
    await listChains(programs, chains, listed);
    for (const ref of sets) listed.sets.set(keyOf(ref), await listSet(programs, ref));
  }

  // iptables lists a table's chains in one run. nft takes a run for each, which is slow beside many Services.
  for (const base of listed.baseChains)
    if (base.backend !== "nftables" && !listed.chains.has(keyOf(base))) want("chains", base);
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
