// Follows a pod's connection to a Service whose endpoint is its neighbour, on each bridge that passes netfilter by.

import { FAMILIES, familyOf, hostPrefixOf } from "../cni/address.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import { type ProxyRules, parseFrontendKey, reachOf } from "../services/rules.ts";
import type { Survey } from "../verdict/survey.ts";
import type { Probe, TraceResult } from "./connection.ts";
import type { Netfilter } from "./listed.ts";
import { tracerOf } from "./ports.ts";

export interface BridgedService {
  probe: Probe;
  /** The ways that lead to the neighbour. */
  results: TraceResult[];
}

export async function followBridgedServices(
  survey: Survey,
  netfilter: Netfilter,
  readProxyRules: () => Promise<ProxyRules[]>,
): Promise<BridgedService[]> {
  const bridges = unfilteredBridges(survey, netfilter.kernel);
  const tables = bridges.length > 0 ? await readProxyRules() : [];
  const trials = bridges.flatMap(({ link, pods }) => tables.flatMap((table) => trialIn(table, link, pods) ?? []));
  if (trials.length === 0) return [];
  const { follow } = tracerOf(survey, netfilter);
  return netfilter.settle(trials, ({ probe, endpoint }) => ({
    probe,
    results: follow(probe).filter(({ address }) => address === endpoint),
  }));
}

/** With the addresses of their live Kubernetes pods, in one family. */
function unfilteredBridges({ facts, judgements }: Survey, { isFiltered }: Kernel) {
  const addresses = judgements
    .filter(({ verdict, owner }) => verdict === "live" && owner.pod)
    .flatMap(({ owner }) => owner.addresses);
  const isOn = (index: number) => (address: string) =>
    facts.holdersOf(address).some(({ hostLinks }) => hostLinks.some(({ master }) => master === index));
  return facts.links
    .filter(({ kind }) => kind === "bridge")
    .flatMap(({ name, index }) =>
      FAMILIES.flatMap((family) => {
        const pods = addresses.filter((address) => familyOf(address) === family).filter(isOn(index));
        return pods.length > 1 && !isFiltered(name, family) ? { link: name, pods } : [];
      }),
    );
}

/** One Service stands for all, since kube-proxy masquerades the pods for each cluster IP or for none. */
function trialIn(table: ProxyRules, link: string, pods: string[]): { probe: Probe; endpoint: string } | undefined {
  for (const key of table.frontends.keys()) {
    const { address, ...rest } = parseFrontendKey(key);
    if (!address) continue;
    const endpoints = [...reachOf(table, key, "outside").endpoints];
    const endpoint = pods.find((pod) => endpoints.some((each) => each.startsWith(hostPrefixOf(pod))));
    if (endpoint) return { probe: { ...rest, address, link, from: pods.find((pod) => pod !== endpoint) }, endpoint };
  }
  return undefined;
}
