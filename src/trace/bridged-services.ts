// Traces a pod's connection to a Service whose endpoint is on the same bridge, for each bridge that bypasses netfilter.

import { FAMILIES, familyOf, hostPrefixOf } from "../cni/address.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import { type ProxyRules, parseFrontendKey, reachOf } from "../services/rules.ts";
import type { Survey } from "../verdict/survey.ts";
import type { Probe, TraceResult } from "./connection.ts";
import type { Netfilter } from "./listed.ts";
import { tracerOf } from "./ports.ts";

export interface BridgedService {
  probe: Probe;
  /** The branches that lead to the endpoint on the same bridge. */
  results: TraceResult[];
}

export async function followBridgedServices(
  survey: Survey,
  netfilter: Netfilter,
  readProxyRules: () => Promise<ProxyRules[]>,
): Promise<BridgedService[]> {
  const bridges = unfilteredBridges(survey, netfilter.kernel);
  const tables = bridges.length > 0 ? await readProxyRules() : [];
  const samples = bridges.flatMap(({ link, pods }) =>
    tables.flatMap((table) => sampleConnection(table, link, pods) ?? []),
  );
  if (samples.length === 0) return [];
  const { follow } = tracerOf(survey, netfilter);
  return netfilter.settle(samples, ({ probe, endpoint }) => ({
    probe,
    results: follow(probe).filter(({ address }) => address === endpoint),
  }));
}

/** Each bridge and family that bypasses netfilter and has at least two live Kubernetes pods, with their addresses. */
function unfilteredBridges({ facts, judgements }: Survey, { isFiltered }: Kernel) {
  const addresses = judgements
    .filter(({ verdict, owner }) => verdict === "live" && owner.pod)
    .flatMap(({ owner }) => owner.addresses);
  const isOnBridge = (index: number) => (address: string) => facts.portTo(address, { index }) !== undefined;
  return facts.links
    .filter(({ kind }) => kind === "bridge")
    .flatMap(({ name, index }) =>
      FAMILIES.flatMap((family) => {
        const pods = addresses.filter((address) => familyOf(address) === family).filter(isOnBridge(index));
        return pods.length > 1 && !isFiltered(name, family) ? { link: name, pods } : [];
      }),
    );
}

/** One Service is enough to test, because kube-proxy masquerades pod traffic for every cluster IP or for none. */
function sampleConnection(
  table: ProxyRules,
  link: string,
  pods: string[],
): { probe: Probe; endpoint: string } | undefined {
  for (const key of table.frontends.keys()) {
    const { address, ...rest } = parseFrontendKey(key);
    if (!address) continue;
    const endpoints = [...reachOf(table, key, "outside").endpoints];
    const endpoint = pods.find((pod) => endpoints.some((each) => each.startsWith(hostPrefixOf(pod))));
    if (endpoint) return { probe: { ...rest, address, link, from: pods.find((pod) => pod !== endpoint) }, endpoint };
  }
  return undefined;
}
