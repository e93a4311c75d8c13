// The node's links in a trace: which of them face the outside, and what stops a pod's packet from turning back on one.

import { familyOf, inSubnets } from "../cni/address.ts";
import { indexBy } from "../host/collections.ts";
import { advice } from "../host/fix.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import { bridgeSysctlOf, type Link } from "../netns/netns.ts";
import { IPVS_LINK } from "../services/rules.ts";
import type { Facts } from "../verdict/facts.ts";
import type { Survey } from "../verdict/survey.ts";
import { sysctlStop } from "./routing.ts";
import { type Stop, stop } from "./step.ts";

const OVERLAY_KINDS = ["vxlan", "geneve", "ipip"];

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
  const endsAtContainers = ({ index, kind }: Link) =>
    podLinks.has(index) ||
    (kind === "bridge" &&
      portsOf(index).length > 0 &&
      portsOf(index).every(({ peerNetnsId }) => peerNetnsId !== undefined));
  const isInward = (link: Link) => endsAtContainers(link) || gateways.includes(link.index);
  const leadsToPods = (link: Link) => isInward(link) || OVERLAY_KINDS.includes(link.kind ?? "");
  const addressesOn = (links: Link[]) =>
    (facts.view?.hostAddresses ?? []).filter(({ linkIndex }) => links.some(({ index }) => index === linkIndex));
  const others = facts.links.filter(
    (link) => !leadsToPods(link) && !["lo", IPVS_LINK].includes(link.name) && link.kind !== "dummy",
  );
  const working = addressesOn(
    others.filter(({ isUp, kind, index }) => isUp && (kind !== "bridge" || portsOf(index).length > 0)),
  );
  return {
    /** Only this node's containers are behind the link. */
    endsAtContainers,
    /** Only pods are behind the link, which may be those of other nodes. */
    leadsToPods,
    outward: working.length > 0 ? working : addressesOn(others),
    podSubnets: addressesOn(facts.links.filter(isInward)).map(
      ({ address, prefixLength }) => `${address}/${prefixLength}`,
    ),
  };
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
    return stop("drop", "NAT", "no rule masquerades it, so the pod gets a packet from its own address");
  const bridge = facts.links.find(({ name, kind }) => name === link && kind === "bridge");
  if (!bridge) return undefined;
  const family = familyOf(server);
  if (!kernel.isFiltered(link, family)) {
    // A pod in the same subnet replies directly over the bridge, so nothing reverses the DNAT.
    const shareSubnet = facts
      .holdersOf(server)
      .flatMap(({ addresses }) => addresses)
      .some(({ address, prefixLength }) => address === server && inSubnets([`${address}/${prefixLength}`])(client));
    return shareSubnet && !isSnat ? sysctlStop(bridgeSysctlOf(family).split("."), 0, 1) : undefined;
  }
  const port = client === server && facts.portTo(server, bridge);
  if (!port || kernel.hairpins(port.name)) return undefined;
  const fault = stop(
    "drop",
    "the pod's link",
    `hairpin mode is off on ${port.name}`,
    advice("set hairpinMode to true in the bridge plugin's entry, then recreate the pod"),
  );
  // A promiscuous bridge passes the packet to the host. That should replace hairpin mode, but does not always work.
  return kernel.isPromiscuous(link) ? { ...fault, verdict: "unknown" } : fault;
}
