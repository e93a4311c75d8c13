// Findings about the Node's podCIDR, which changes when the Node is made anew.

import { contains, familyOf, inSubnets, rangeOf } from "../../cni/address.ts";
import { okValue } from "../../host/failure.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { subjectOf } from "../../verdict/removal.ts";
import type { ServiceCheck } from "../../writers/kube-proxy/check.ts";
import { describeTable } from "../../writers/rules.ts";
import { RESTART_PROXY } from "../advice.ts";
import type { Finding } from "../findings.ts";
import type { Network } from "../snapshot.ts";
import { livePodsOn } from "./cidr-drift.ts";

export function checkPodCidr(check: ServiceCheck, survey: Survey, networks: Network[]): Finding[] {
  const { node, cidrs } = check;
  const active = networks.filter(({ chain }) => chain.isActive);
  const pods = active.flatMap(({ chain }) => livePodsOn(chain.name, survey));
  const following = active.find((network) => followsPodCidr(network, check))?.chain;
  const said = `the Node ${node.name} has the podCIDR ${node.podCidrs.join(", ")}`;

  const ofProxy = cidrs.flatMap(({ localCidrs, podCidr, ...table }): Finding[] => {
    // An IPAM of its own, such as Calico's, may ignore the podCIDR. Then the rules are right if they fit the pods.
    const addresses = pods.flatMap((pod) => pod.addresses).filter((address) => familyOf(address) === table.family);
    const hasOwnIpam = active.length > 0 && active.every(({ podCidrUse }) => podCidrUse === "never");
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
function followsPodCidr({ podCidrUse, addressing }: Network, { node, tables }: ServiceCheck): boolean {
  if (podCidrUse !== "maybe") return podCidrUse === "always";
  const sizeOf = (cidr: string) => `${familyOf(cidr)}${cidr.replace(/.*\//, "/")}`;
  const isLocal = (subnet: string) =>
    tables.some(({ localCidrs }) => [...localCidrs].some((cidr) => contains(rangeOf(cidr), rangeOf(subnet))));
  const subnets = okValue(addressing)?.subnets ?? [];
  return subnets.some((subnet) => node.podCidrs.map(sizeOf).includes(sizeOf(subnet)) && isLocal(subnet));
}
