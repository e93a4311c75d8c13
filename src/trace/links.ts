// The node's links in a trace: which of them face the outside, and what can stop a packet between the host and its pod.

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

const INTERNAL_LINK_KINDS = ["dummy", "vxlan", "geneve", "ipip"];

/** A pod's connection that a DNAT sends back out of the link that it came in on. */
export interface Hairpin {
  link: string;
  client: string;
  server: string;
  isSnat: boolean;
}

/** The host's addresses on links that face the outside, and the subnets of the links that face containers. */
export function sidesOf({ facts, judgements }: Survey, routeTo: Kernel["routeTo"]) {
  const podLinks = new Set(judgements.flatMap(({ interfaces }) => interfaces.map(({ link }) => link?.index)));
  const portsOf = indexBy(facts.links, ({ master }) => [master]);
  // Cilium and Antrea route all their pods through one such link, where BPF or Open vSwitch forwards the packet.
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
    (link) =>
      !isInward(link) && !["lo", IPVS_LINK].includes(link.name) && !INTERNAL_LINK_KINDS.includes(link.kind ?? ""),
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

/**
 * Why a packet that the host routes out of `outLink` may not reach the pod's own link. Undefined if it does reach it.
 */
export function faultOfLink(
  { owner, interfaces }: Judgement,
  address: string,
  outLink: Link | undefined,
  outward: InterfaceAddress[],
  facts: Facts,
): Stop | undefined {
  const fault = (verdict: Stop["verdict"], text: string): Stop => ({
    verdict,
    step: { place: "the pod's link", text, fix: "delete the pod, so that it is recreated" },
  });
  const knownLink = interfaces.find(({ addresses }) => addresses.includes(address))?.link;
  const holders = facts.holdersOf(address).filter((netns) => !facts.otherContainerIn(netns, owner.id));
  const links = knownLink ? [knownLink] : holders.flatMap(({ hostLinks }) => hostLinks);
  const link = links.find(({ index, master }) => index === outLink?.index || master === outLink?.index);
  if (!outLink || !links[0]) return fault("unknown", "no link of the host is known to lead to the pod");
  if (link) {
    const down = [link, outLink].find(({ isUp }) => !isUp);
    return down && fault("drop", `${down.name} is down`);
  }
  // A pod with a second interface may have this address on an interface that is not a veth.
  const hasSeveralAddresses = holders.some(
    ({ addresses }) => addresses.filter((each) => familyOf(each.address) === familyOf(address)).length > 1,
  );
  if (!knownLink && hasSeveralAddresses)
    return fault("unknown", `it is not known which of the pod's interfaces has ${address}`);
  if (outLink.kind === "bridge" && !links[0].master)
    return fault("drop", `${links[0].name} is not on the bridge ${outLink.name}`);
  const isOnBridge = facts.links.some(({ index, kind }) => index === links[0]?.master && kind === "bridge");
  const isTunnel = outLink.kind === "wireguard" || (outLink.kind === "tun" && isOnBridge);
  const isMisrouted =
    outLink.kind === "bridge" || isTunnel || outward.some(({ linkIndex }) => linkIndex === outLink.index);
  const text = `${address} is routed to ${outLink.name}, and the pod is behind ${links[0].name}`;
  const overlappingSubnet = isOnBridge ? subnetOn(outLink, address, facts) : undefined;
  if (overlappingSubnet)
    return routing(
      "drop",
      `${text}: ${outLink.name} has ${overlappingSubnet}, which overlaps the pods' subnet`,
      `give the pods another subnet; or if ${outLink.name} is left over: ip address delete ${overlappingSubnet} dev ${outLink.name}`,
    );
  // Otherwise Cilium or Open vSwitch may deliver the packet by means that ledger cannot see.
  return isMisrouted ? routing("drop", text) : fault("unknown", text);
}

/**
 * Reports a pod whose gateway address nobody holds. This is certain only on a bridge whose ports all lead to pods,
 * because only the host or another pod can then answer for the gateway.
 */
export function lostGatewayOf(address: string, facts: Facts, kernel: Kernel): Stop | undefined {
  const [netns, ...others] = facts.holdersOf(address);
  const podAddress = netns?.addresses.find((each) => each.address === address);
  const [pid] = netns?.pids ?? [];
  const [veth, ...moreVeths] = netns?.hostLinks ?? [];
  const bridge = facts.links.find(({ index, kind }) => index === veth?.master && kind === "bridge");
  if (!podAddress || !pid || !bridge || others.length + moreVeths.length > 0) return undefined;
  if (facts.links.some(({ master, peerNetnsId }) => master === bridge.index && peerNetnsId === undefined))
    return undefined;
  const gateway = kernel.gatewayOf(pid, familyOf(address));
  if (!gateway || !inSubnets([`${address}/${podAddress.prefixLength}`])(gateway)) return undefined;
  if (facts.hostAddressesAt(gateway).length + facts.holdersOf(gateway).length > 0) return undefined;
  return routing(
    "drop",
    `the pod's gateway ${gateway} is gone from ${bridge.name}`,
    `ip address add ${gateway}/${podAddress.prefixLength} dev ${bridge.name}`,
  );
}

/** The devices that a packet to or from this address passes at this link: the link and, for a bridge, its ports. */
export function devicesAt(link: Link, address: string | undefined, facts: Facts): string[] {
  const podLinks = facts.holdersOf(address).flatMap(({ hostLinks }) => hostLinks);
  const ports = (
    podLinks.length > 0 ? podLinks : facts.links.filter(({ peerNetnsId }) => peerNetnsId === undefined)
  ).filter(({ master }) => master === link.index);
  return [link, ...ports].map(({ name }) => name);
}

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
    // A pod in the same subnet replies directly over the bridge, so nothing reverses the DNAT.
    const shareSubnet = facts
      .holdersOf(server)
      .flatMap(({ addresses }) => addresses)
      .some(({ address, prefixLength }) => address === server && inSubnets([`${address}/${prefixLength}`])(client));
    return shareSubnet && !isSnat ? sysctlStop(bridgeSysctlOf(family), 0, 1) : undefined;
  }
  const ports = client === server ? facts.holdersOf(server).flatMap(({ hostLinks }) => hostLinks) : [];
  const port = ports.find(({ master }) => master === bridge.index);
  if (!port || kernel.hairpins(port.name)) return undefined;
  const fault = drop(
    "the pod's link",
    `hairpin mode is off on ${port.name}`,
    `ip link set ${port.name} type bridge_slave hairpin on`,
  );
  // A promiscuous bridge passes the packet to the host. That should replace hairpin mode, but does not always work.
  return kernel.isPromiscuous(link) ? { ...fault, verdict: "unknown" } : fault;
}

const subnetOn = ({ index }: Link, address: string, { view }: Facts) =>
  view?.hostAddresses
    .filter(({ linkIndex }) => linkIndex === index)
    .map((own) => `${own.address}/${own.prefixLength}`)
    .find((cidr) => inSubnets([cidr])(address));

const drop = (place: string, text: string, fix?: string): Stop => ({ verdict: "drop", step: { place, text, fix } });
