// Findings about the Node's podCIDR, which changes when the Node is made anew.

import { contains, familyOf, inSubnets, rangeOf } from "../../cni/address.ts";
import { addressingOf, podCidrUseOf } from "../../cni/ipam.ts";
import type { Chain } from "../../config/chains.ts";
import { describeTable } from "../../firewall/rules.ts";
import type { ServiceCheck } from "../../kube/check.ts";
import type { Env } from "../../sweep/env.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { subjectOf } from "../../verdict/owners.ts";
import { RESTART_PROXY } from "../advice.ts";
import type { Finding } from "../findings.ts";
import { livePodsOn } from "./cidr-drift.ts";

export function checkPodCidr(check: ServiceCheck, survey: Survey, { cni }: Env): Finding[] {
  const { node, cidrs } = check;
  const active = cni().chains.filter(({ isActive }) => isActive);
  const pods = active.flatMap((chain) => livePodsOn(chain.name, survey));
  const following = active.find((chain) => followsPodCidr(chain, check));
  const said = `the Node ${node.name} has the podCIDR ${node.podCidrs.join(", ")}`;

  const ofProxy = cidrs.flatMap(({ localCidrs, podCidr, ...table }): Finding[] => {
    // An IPAM of its own, such as Calico's, may ignore the podCIDR. Then the rules are right if they fit the pods.
    const addresses = pods.flatMap((pod) => pod.addresses).filter((address) => familyOf(address) === table.family);
    const hasOwnIpam = active.length > 0 && active.every((chain) => podCidrUseOf(chain) === "never");
    if (hasOwnIpam && addresses.every(inSubnets(localCidrs))) return [];
    const message = `kube-proxy takes ${localCidrs.join(", ")} for the local pods, which does not hold the Node's ${podCidr}`;
    const fix = `${RESTART_PROXY}; if the finding stays, correct its clusterCIDR`;
    return [{ code: "proxy-cidr-drift", message, evidence: [said, `the rules are in ${describeTable(table)}`], fix }];
  });

  const isStray = (address: string) =>
    node.podCidrs.some((cidr) => familyOf(cidr) === familyOf(address)) && !inSubnets(node.podCidrs)(address);
  const ofPods = (following ? livePodsOn(following.name, survey) : []).flatMap(({ owner, addresses }): Finding[] => {
    const strays = addresses.filter(isStray);
    const message = `a live pod's address ${strays.join(", ")} is outside the Node's podCIDR`;
    const fix = "restart the network's agent on this node, so that it takes up the podCIDR, then delete the pod";
    return strays.length > 0 ? [{ code: "cidr-drift", ...subjectOf(owner), message, evidence: [said], fix }] : [];
  });
  return [...ofProxy, ...ofPods];
}

/** A subnet that is written out is taken for a copy of a podCIDR if it has that size, and kube-proxy takes it for pods'. */
function followsPodCidr(chain: Chain, { node, tables }: ServiceCheck): boolean {
  const use = podCidrUseOf(chain);
  if (use !== "maybe") return use === "always";
  const sizeOf = (cidr: string) => `${familyOf(cidr)}${cidr.replace(/.*\//, "/")}`;
  const isLocal = (subnet: string) =>
    tables.some(({ localCidrs }) => [...localCidrs].some((cidr) => contains(rangeOf(cidr), rangeOf(subnet))));
  const subnets = addressingOf(chain)?.subnets ?? [];
  return subnets.some((subnet) => node.podCidrs.map(sizeOf).includes(sizeOf(subnet)) && isLocal(subnet));
}
