// Which of the node's links face the outside, and whether the one that a packet leaves by leads to its pod.

import { familyOf, inSubnets } from "../cni/address.ts";
import { indexBy } from "../host/collections.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import { bridgeSysctlOf, type InterfaceAddress, type Link } from "../netns/netns.ts";
import { IPVS_LINK } from "../services/rules.ts";
import type { Facts } from "../verdict/facts.ts";
import type { Judgement } from "../verdict/judge.ts";
import type { Survey } from "../verdict/survey.ts";
import { routing } from "./routing.ts";
import { type Stop, sysctlStop } from "./walk.ts";

const INNER_KINDS = ["dummy", "vxlan", "geneve", "ipip"];

/** The host's addresses that face the outside, and the subnets of those that face containers. */
export function sidesOf({ facts, judgements }: Survey, routeTo: Kernel["routeTo"]) {
  const podLinks = new Set(judgements.flatMap(({ interfaces }) => interfaces.map(({ link }) => link?.index)));
  const portsOf = indexBy(facts.links, ({ master }) => [master]);
  // Cilium and Antrea route their pods to one such link, where BPF or Open vSwitch takes the packet on.
  const isPodGateway = ({ index, kind, peerNetnsId }: Link) =>
    (kind === "openvswitch" || (kind === "veth" && peerNetnsId === undefined)) &&
    judgements.some(({ uses }) => uses.some(({ address, state }) => state === "served" && routeTo(address) === index));
  const gateways = facts.links.filter(isPodGateway).map(({ index }) => index);
  const isInward = ({ index, kind }: Link) =>
    podLinks.has(index) ||
    gateways.includes(index) ||
    (kind === "bridge" &&
      portsOf(index).length > 0 &&
      portsOf(index).every(({ peerNetnsId }) => peerNetnsId !== undefined));
  const addressesOn = (links: Link[]) =>
    (facts.view?.hostAddresses ?? []).filter(({ linkIndex }) => links.some(({ index }) => index === linkIndex));
  const others = facts.links.filter(
    (link) => !isInward(link) && !["lo", IPVS_LINK].includes(link.name) && !INNER_KINDS.includes(link.kind ?? ""),
  );
  const working = addressesOn(
    others.filter(({ isUp, kind, index }) => isUp && (kind !== "bridge" || portsOf(index).length > 0)),
  );
  return {
    outward: working.length > 0 ? working : addressesOn(others),
    podSubnets: addressesOn(facts.links.filter(isInward)).map(
      ({ address, prefixLength }) => `${address}/${prefixLength}`,
    ),
  };
}

/** What may keep a packet that the host routes to this address from the pod's own link. */
export function faultOfLink(
  { owner, interfaces }: Judgement,
  address: string,
  out: Link | undefined,
  outward: InterfaceAddress[],
  facts: Facts,
): Stop | undefined {
  const fault = (verdict: Stop["verdict"], text: string): Stop => ({
    verdict,
    step: { place: "the pod's link", text, fix: "delete the pod, so that it is made anew" },
  });
  const known = interfaces.find(({ addresses }) => addresses.includes(address))?.link;
  const holders = facts.holdersOf(address).filter((netns) => !facts.otherContainerIn(netns, owner.id));
  const links = known ? [known] : holders.flatMap(({ hostLinks }) => hostLinks);
  const link = links.find(({ index, master }) => index === out?.index || master === out?.index);
  if (!out || !links[0]) return fault("unknown", "no link of the host is known to lead to the pod");
  if (link) {
    const down = [link, out].find(({ isUp }) => !isUp);
    return down && fault("drop", `${down.name} is down`);
  }
  // A pod with a second interface may have this address on one that is no veth.
  const hasOthers = holders.some(
    ({ addresses }) => addresses.filter((each) => familyOf(each.address) === familyOf(address)).length > 1,
  );
  if (!known && hasOthers) return fault("unknown", `it is not known which of the pod's interfaces has ${address}`);
  if (out.kind === "bridge" && !links[0].master)
    return fault("drop", `${links[0].name} is not on the bridge ${out.name}`);
  const isOnBridge = facts.links.some(({ index, kind }) => index === links[0]?.master && kind === "bridge");
  const isTunnel = out.kind === "wireguard" || (out.kind === "tun" && isOnBridge);
  const isAstray = out.kind === "bridge" || isTunnel || outward.some(({ linkIndex }) => linkIndex === out.index);
  const text = `${address} is routed to ${out.name}, and the pod is behind ${links[0].name}`;
  const twin = isOnBridge ? subnetOn(out, address, facts) : undefined;
  if (twin)
    return routing(
      "drop",
      `${text}: ${out.name} has ${twin}, which overlaps the pods' subnet`,
      `give the pods another subnet; or if ${out.name} is left over: ip address delete ${twin} dev ${out.name}`,
    );
  // Cilium and Open vSwitch get it from there to the pod by means that we do not see.
  return isAstray ? routing("drop", text) : fault("unknown", text);
}

const subnetOn = ({ index }: Link, address: string, { view }: Facts) =>
  view?.hostAddresses
    .filter(({ linkIndex }) => linkIndex === index)
    .map((own) => `${own.address}/${own.prefixLength}`)
    .find((cidr) => inSubnets([cidr])(address));

/** On a bridge of pods alone, only the host or another pod can answer for a pod's gateway. */
export function lostGatewayOf(address: string, facts: Facts, kernel: Kernel): Stop | undefined {
  const [netns, ...others] = facts.holdersOf(address);
  const own = netns?.addresses.find((each) => each.address === address);
  const [pid] = netns?.pids ?? [];
  const [veth, ...moreVeths] = netns?.hostLinks ?? [];
  const bridge = facts.links.find(({ index, kind }) => index === veth?.master && kind === "bridge");
  if (!own || !pid || !bridge || others.length + moreVeths.length > 0) return undefined;
  if (facts.links.some(({ master, peerNetnsId }) => master === bridge.index && peerNetnsId === undefined))
    return undefined;
  const gateway = kernel.gatewayOf(pid, familyOf(address));
  if (!gateway || !inSubnets([`${address}/${own.prefixLength}`])(gateway)) return undefined;
  if (facts.hostAddressesAt(gateway).length + facts.holdersOf(gateway).length > 0) return undefined;
  return routing(
    "drop",
    `the pod's gateway ${gateway} is gone from ${bridge.name}`,
    `ip address add ${gateway}/${own.prefixLength} dev ${bridge.name}`,
  );
}

/** The devices that a packet to or from this address passes at this link: it, and of a bridge the port. */
export function devicesAt(link: Link, address: string | undefined, facts: Facts): string[] {
  const ofPod = facts.holdersOf(address).flatMap(({ hostLinks }) => hostLinks);
  const ports = (ofPod.length > 0 ? ofPod : facts.links.filter(({ peerNetnsId }) => peerNetnsId === undefined)).filter(
    ({ master }) => master === link.index,
  );
  return [link, ...ports].map(({ name }) => name);
}

// A pod's connection that a DNAT sends back out by the link that it came in on.

export interface Hairpin {
  link: string;
  client: string;
  server: string;
  isSnat: boolean;
}

const drop = (place: string, text: string, fix?: string): Stop => ({ verdict: "drop", step: { place, text, fix } });

export function hairpinFault(
  { link, client, server, isSnat }: Hairpin,
  facts: Facts,
  kernel: Kernel,
): Stop | undefined {
  if (client === server && !isSnat)
    return drop("NAT", "no rule masquerades it, so the pod gets a packet from its own address");
  const bridge = facts.links.find(({ name, kind }) => name === link && kind === "bridge");
  if (!bridge) return undefined;
  const family = familyOf(server);
  if (!kernel.isFiltered(link, family)) {
    // A neighbour answers straight over the bridge, so nothing undoes the DNAT.
    const areNeighbours = facts
      .holdersOf(server)
      .flatMap(({ addresses }) => addresses)
      .some(({ address, prefixLength }) => address === server && inSubnets([`${address}/${prefixLength}`])(client));
    return areNeighbours && !isSnat ? sysctlStop(bridgeSysctlOf(family), 0, 1) : undefined;
  }
  const ports = client === server ? facts.holdersOf(server).flatMap(({ hostLinks }) => hostLinks) : [];
  const port = ports.find(({ master }) => master === bridge.index);
  if (!port || kernel.hairpins(port.name)) return undefined;
  const fault = drop(
    "the pod's link",
    `hairpin mode is off on ${port.name}`,
    `ip link set ${port.name} type bridge_slave hairpin on`,
  );
  // A promiscuous bridge hands the packet to the host, and is meant to stand in for hairpin mode. That does not always work.
  return kernel.isPromiscuous(link) ? { ...fault, verdict: "unknown" } : fault;
}
