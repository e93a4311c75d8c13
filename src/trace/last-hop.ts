// The part of a round trip that lies behind the node's routing: the pod's link, who answers for its address on that
// link, and the path of the reply from the pod back to the node.

import { addressAt, familyOf, inSubnets, longestPrefixIn, prefixLengthOf, rangeOf, subnetOf } from "../cni/address.ts";
import { memoized, once } from "../host/collections.ts";
import { advice, command, type Fix, RECREATE_POD } from "../host/fix.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import type { InterfaceAddress, Link, Netns } from "../netns/netns.ts";
import { describeNetns } from "../netns/netns.ts";
import type { PodNetwork } from "../netns/pod-network.ts";
import type { Facts } from "../verdict/facts.ts";
import { type DuplicateHolder, duplicatesOf, holderOf, linkOf, oldestPidsOf } from "../verdict/holders.ts";
import type { Judgement } from "../verdict/judge.ts";
import type { Survey } from "../verdict/survey.ts";
import { UNKNOWN_LINK } from "./packet.ts";
import type { LastHop } from "./path.ts";
import { forAllClients, isStop, routing } from "./routing.ts";
import { type Stop, stop } from "./step.ts";

/** A reply that leaves a pod by such a link does not pass the node, so nothing reverses the DNAT. */
const BYPASSING_KINDS = ["tun", "wireguard", "macvlan", "ipvlan", undefined];

/** One address of a pod. */
interface Hop {
  judgement: Judgement;
  address: string;
  /** The namespace in which the pod has the address, if that is known. */
  netns?: Netns;
  facts: Facts;
  /** Set if nothing holds the gateway of the pod's default route. */
  lostGateway?: Stop & { gateway: string };
}

/** `outward` has the host's addresses on links that face the outside. */
export function lastHopOf(
  judgement: Judgement,
  address: string,
  survey: Survey,
  kernel: Kernel,
  outward: InterfaceAddress[],
): LastHop {
  const { facts } = survey;
  const netns = holderOf(judgement, address, facts);

  const prefixLength = netns?.addresses.find((each) => each.address === address)?.prefixLength;
  const subnet = prefixLength === undefined ? undefined : subnetOf(`${address}/${prefixLength}`);
  const hop: Hop = { judgement, address, netns, facts };
  hop.lostGateway = subnet ? lostGatewayOf(hop, subnet, kernel) : undefined;
  const inside = once(() => readInside(hop, kernel));

  const faultOnWayIn = memoized((outLink?: Link) => {
    const fault = linkFault(hop, outLink, outward);
    if (fault || !outLink) return hop.lostGateway ?? fault;
    const { network, failure } = inside();
    return neighbourFault(hop, outLink, duplicatesOf(judgement, address, survey), network, kernel) ?? failure;
  });
  const faultOfReplyTo = memoized((outLink: Link, client: string, protocol: string, isSnat: boolean) => {
    const { network } = inside();
    return network ? replyFault(hop, outLink, network, { client, protocol, isSnat }) : hop.lostGateway;
  });
  /** The address from which the pod sees a masqueraded connection come. */
  const hostAddressesOn = ({ index }: Link) =>
    [...(facts.view?.hostAddresses ?? []).filter(({ linkIndex }) => linkIndex === index), ...outward]
      .flatMap((each) => (familyOf(each.address) === familyOf(address) ? each.address : []))
      .slice(0, 1);

  return {
    podSubnet: subnet && rangeOf(subnet)[0] < rangeOf(subnet)[1] ? subnet : undefined,
    deadPod: deadPodFault(hop),
    lostGateway: hop.lostGateway,
    faultBehind({ outLink: name, snatTo }, protocol, clients) {
      if (name === UNKNOWN_LINK) return UNROUTED;
      const [outLink] = facts.linksNamed(name);
      const fault = faultOnWayIn(outLink);
      if (fault || !outLink) return fault;
      const sources = snatTo === undefined ? clients : snatTo ? [snatTo] : hostAddressesOn(outLink);
      const reply = forAllClients(
        sources,
        (client) => faultOfReplyTo(outLink, client, protocol, snatTo !== undefined) ?? {},
      );
      return reply && isStop(reply) ? reply : undefined;
    },
    unseen: () => inside().unseen,
  };
}

export const UNROUTED = stop("unknown", "routing", "the route there is not among what was read");

/** Tries each way into the pod's namespace, because any of its processes may have ended since the survey. */
function readInside(
  { netns, address }: Hop,
  kernel: Kernel,
): { network?: PodNetwork; failure?: Stop; unseen?: string } {
  if (!netns?.inode) return { unseen: "the inside of a pod, since no namespace that ledger can enter has its address" };
  const paths = [
    ...oldestPidsOf(netns).map((pid) => `/proc/${pid}/ns/net`),
    ...netns.mounts.flatMap((path) => [path, `/proc/1/root${path}`]),
  ];
  let why = "no path leads to it";
  for (const path of paths) {
    const network = kernel.networkOfPod(path, netns.inode, address);
    if (network === undefined) return { unseen: "the routes inside a pod, since the snapshot does not have them" };
    if (typeof network !== "string") {
      const { kind } = network.links.find(({ index }) => index === network.linkIndex) ?? {};
      // KubeVirt keeps the address of a virtual machine on a dummy link, and the guest has the routes.
      return kind === "dummy" || kind === "bridge"
        ? { unseen: "the inside of a pod, since a virtual machine may have its address" }
        : { network };
    }
    why = network;
  }
  return { failure: stop("unknown", "the pod's routes", `the pod's namespace could not be read: ${why}`) };
}

function deadPodFault({ judgement: { verdict, outdated, reason }, address }: Hop): Stop | undefined {
  if (verdict === "stale") return stop("drop", "the pod", `it is dead: ${reason}`);
  return outdated.includes(address) ? stop("drop", "the pod", `it no longer has ${address}`) : undefined;
}

/** Why a packet that the host routes out of `outLink` may not reach the pod's own link. */
function linkFault(
  { judgement, address, facts }: Hop,
  outLink: Link | undefined,
  outward: InterfaceAddress[],
): Stop | undefined {
  const fault = (verdict: Stop["verdict"], text: string) => stop(verdict, "the pod's link", text, RECREATE_POD);
  const knownLink = linkOf(judgement, address);
  const holders = facts.holdersOf(address).filter((netns) => !facts.otherContainerIn(netns, judgement.owner.id));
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
  const overlapping = isOnBridge ? cidrsOn(outLink, facts).find((cidr) => inSubnets([cidr])(address)) : undefined;
  if (overlapping) {
    const removal = command`ip address delete ${overlapping} dev ${outLink.name}`;
    return routing(
      "drop",
      `${text}: ${outLink.name} has ${overlapping}, which overlaps the pods' subnet`,
      advice(`give the pods another subnet; or if ${outLink.name} is left over, run "${removal.fix}"`),
    );
  }
  // Otherwise Cilium or Open vSwitch may deliver the packet by means that ledger cannot see.
  return isMisrouted ? routing("drop", text) : fault("unknown", text);
}

/** Why the node may send the pod's packets to a MAC address that is not the pod's. */
function neighbourFault(
  { address }: Hop,
  outLink: Link,
  [duplicate]: DuplicateHolder[],
  network: PodNetwork | undefined,
  kernel: Kernel,
): Stop | undefined {
  const own = network?.links.find(({ index }) => index === network.linkIndex);
  // Where the address is on no veth, a virtual machine may answer for it with a MAC address of its own.
  const entry =
    own?.mac && own.peerNetnsId !== undefined ? kernel.wrongNeighbour(outLink.index, address, own.mac) : undefined;
  const place = "the neighbour table";
  if (duplicate) {
    const text = `${describeNetns(duplicate.netns)} also answers for ${address}, behind ${duplicate.link.name}`;
    if (entry) return stop("drop", place, `${text}, and gets its packets`, duplicate.fix);
    return stop("unknown", place, text, { isDuplicate: true, ...duplicate.fix });
  }
  if (!entry) return undefined;
  const text = `${outLink.name} sends packets for ${address} to ${entry.mac}, and the pod has ${own?.mac}`;
  const fix = command`ip neighbour delete ${address} dev ${outLink.name}`;
  return entry.isPermanent
    ? stop("drop", place, `${text}; the entry is permanent`, fix)
    : stop("unknown", place, `${text}; the port may be dead until that entry expires`, fix);
}

/** Why the pod's reply to this address may not get back to the node. */
function replyFault(
  { netns, facts, lostGateway }: Hop,
  outLink: Link,
  network: PodNetwork,
  { client, protocol, isSnat }: { client: string; protocol: string; isSnat: boolean },
): Stop | undefined {
  const fault = (isCertain: boolean, text: string, fix?: Fix) =>
    stop(isCertain && !network.isRoutedByMark ? "drop" : "unknown", "the pod's routes", text, fix);
  if (network.isRoutedByPort) return fault(false, "an ip rule in the pod selects on the protocol or the port");
  const prefix = longestPrefixIn(network.routes.map((each) => each.prefix))(client);
  const route = network.routes.find((each) => each.prefix === prefix);
  const [link, own] = [route?.linkIndex, network.linkIndex].map((wanted) =>
    network.links.find(({ index }) => index === wanted),
  );
  // A UDP server that listens on every address sends its reply without a source, so `ip rule from` does not apply.
  if (protocol === "udp" && route?.dependsOnSource)
    return fault(false, `the route to ${client} depends on whether the server is bound to the pod's address`);
  if (!link) return fault(true, `the pod has no route back to ${client}`, RECREATE_POD);
  // A pod's connection to itself, which is judged as a hairpin.
  if (link.name === "lo") return undefined;
  if (link !== own && (link.peerNetnsId === undefined || own?.peerNetnsId !== undefined))
    return fault(
      BYPASSING_KINDS.includes(link.kind),
      `the reply to ${client} leaves the pod by ${link.name}, and not by ${own?.name}`,
      advice(`route the replies from the pod's own address by ${own?.name}, in whatever sets up ${link.name}`),
    );

  // On a bridge with other ports than veths, a host that ledger cannot see may be the next hop.
  const ports = facts.links.filter(({ master }) => master === outLink.index);
  if (ports.some(({ peerNetnsId }) => peerNetnsId === undefined)) return undefined;
  const nextHop = route?.gateway ?? client;
  if (nextHop === lostGateway?.gateway)
    return network.isRoutedByMark ? { ...lostGateway, verdict: "unknown" } : lostGateway;
  const isHost = facts.hostAddressesAt(nextHop).length > 0 || /^(169\.254\.|fe80:)/.test(nextHop);
  const entry = network.permanentNeighbours.find((each) => each.address === nextHop);
  if (isHost && entry && ![outLink, ...(netns?.hostLinks ?? [])].some(({ mac }) => mac === entry.mac))
    return fault(
      // When br_netfilter reverses a SNAT, it takes the frame whatever its MAC address.
      !isSnat || outLink.kind !== "bridge",
      `the pod sends its replies to ${entry.mac}, and ${outLink.name} has ${outLink.mac}`,
      advice("keep udev from changing the MAC addresses of veths, with MACAddressPolicy=none, then recreate the pod"),
    );
  const isOnBridge = facts.portTo(nextHop, outLink) !== undefined;
  if (isHost || entry || (isOnBridge && nextHop === client)) return undefined;
  // Proxy ARP, or a pod that forwards, may still bring the reply to the node.
  return fault(
    false,
    `the reply to ${client} goes to ${nextHop} on ${link.name}, which is not this node`,
    RECREATE_POD,
  );
}

/**
 * Reports a pod whose gateway address nobody holds. This is certain only on a bridge whose ports all lead to pods,
 * because only the host or another pod can then answer for the gateway.
 */
function lostGatewayOf({ address, netns, facts }: Hop, subnet: string, kernel: Kernel): Hop["lostGateway"] {
  const [veth, ...moreVeths] = netns?.hostLinks ?? [];
  const bridge = facts.links.find(({ index, kind }) => index === veth?.master && kind === "bridge");
  const ports = facts.links.filter(({ master }) => master === bridge?.index);
  if (!bridge || moreVeths.length > 0 || ports.some(({ peerNetnsId }) => peerNetnsId === undefined)) return undefined;
  const gateway = oldestPidsOf(netns)
    .values()
    .map((pid) => kernel.gatewayOf(pid, familyOf(address)))
    .find(Boolean);
  if (!gateway || !inSubnets([subnet])(gateway) || facts.hostAddressesAt(gateway).length > 0) return undefined;
  if (facts.portTo(gateway, bridge)) return undefined;
  // If the bridge has the usual gateway address, the pod's route is wrong, and its gateway may be a later pod's address.
  if (
    facts
      .hostAddressesAt(addressAt(rangeOf(subnet)[0] + 1n, familyOf(address)))
      .some(({ linkIndex }) => linkIndex === bridge.index)
  )
    return { gateway, ...routing("drop", `nothing on ${bridge.name} has the pod's gateway ${gateway}`, RECREATE_POD) };
  const fix = command`ip address add ${gateway}/${prefixLengthOf(subnet)} dev ${bridge.name}`;
  return { gateway, ...routing("drop", `the pod's gateway ${gateway} is gone from ${bridge.name}`, fix) };
}

const cidrsOn = ({ index }: Link, { view }: Facts) =>
  (view?.hostAddresses ?? []).flatMap(({ linkIndex, address, prefixLength }) =>
    linkIndex === index ? `${address}/${prefixLength}` : [],
  );
