// The kernel's answers, kept for a replay. A route cannot be asked for every client, but the kernel routes two packets
// alike unless a route or an `ip rule` tells them apart. So one answer stands for all that none does.

import { familyOf, prefixLengthOf, subnetOf } from "../../cni/address.ts";
import { distinct, memoized } from "../../host/collections.ts";
import type { Inside } from "../../netns/listeners.ts";
import type { Arrival, RouteSelectors } from "../../netns/routes.ts";
import type { Kernel } from "../../trace/kernel.ts";

/** By question. Null stands for undefined. */
export interface Answers {
  selectors: RouteSelectors;
  routes: Map<string, number | null>;
  switches: Map<string, boolean>;
  ipsets: Map<string, boolean | null>;
  gateways: Map<string, string | null>;
  insides: Map<string, Inside | null>;
}

export const noAnswers = (selectors: RouteSelectors): Answers => ({
  selectors,
  routes: new Map(),
  switches: new Map(),
  ipsets: new Map(),
  gateways: new Map(),
  insides: new Map(),
});

/** Prefixes nest, so addresses with the same longest one lie in all the same. */
export function longestPrefixIn({ prefixes }: RouteSelectors): (address: string) => string {
  const known = new Set(prefixes);
  const lengthsIn = memoized((family: string) =>
    distinct(prefixes.filter((prefix) => familyOf(prefix) === family).map(prefixLengthOf)).sort((a, b) => b - a),
  );
  return memoized((address: string) => {
    const family = familyOf(address);
    const around = lengthsIn(family).map((length) => subnetOf(`${address}/${length}`));
    return around.find((prefix) => known.has(prefix)) ?? family;
  });
}

/** Answers from `answers`. What they lack it asks of `kernel`, and adds. */
export function remembering(answers: Answers, kernel: Kernel): Kernel {
  const { selectors, routes, switches, ipsets, gateways, insides } = answers;
  const prefixOf = longestPrefixIn(selectors);
  const rangesWith = (port = 0) => selectors.ports.map(({ first, last }) => Number(first <= port && port <= last));
  const selectedIn = ({ source, linkIndex, mark, protocol, sourcePort, destinationPort }: Arrival) => [
    prefixOf(source),
    linkIndex,
    protocol,
    selectors.marks.map(({ value, mask }) => Number(((mark ^ value) & mask) === 0)),
    rangesWith(sourcePort),
    rangesWith(destinationPort),
  ];
  return {
    routeTo: (address, arrival) =>
      recall(
        routes,
        [prefixOf(address), ...(arrival ? selectedIn(arrival) : [])],
        () => kernel.routeTo(address, arrival) ?? null,
      ) ?? undefined,
    isOn: (...question) => recall(switches, question, () => kernel.isOn(...question)),
    isFiltered: (...question) => recall(switches, ["nf-call", ...question], () => kernel.isFiltered(...question)),
    isPromiscuous: (bridge) => recall(switches, ["promisc", bridge], () => kernel.isPromiscuous(bridge)),
    hairpins: (port) => recall(switches, ["hairpin", port], () => kernel.hairpins(port)),
    isInIpset: (name, probe) =>
      recall(ipsets, [name, ...Object.values(probe)], () => kernel.isInIpset(name, probe) ?? null) ?? undefined,
    gatewayOf: (...question) => recall(gateways, question, () => kernel.gatewayOf(...question) ?? null) ?? undefined,
    insideOf: (pid) => recall(insides, [pid], () => kernel.insideOf(pid) ?? null) ?? undefined,
  };
}

function recall<Value>(known: Map<string, Value>, question: unknown[], ask: () => Value): Value {
  const key = question.join(" ").trimEnd();
  const kept = known.get(key);
  const answer = kept === undefined ? ask() : kept;
  known.set(key, answer);
  return answer;
}
