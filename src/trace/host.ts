// The node as a trace sees it: its addresses and routes, and the clients that can connect to it.

import { addressFrom, bytesOf, familyOf, isRoutable, isUnspecified } from "../cni/address.ts";
import { distinct, indexBy, memoized } from "../host/collections.ts";
import type { Kernel } from "../netfilter/kernel.ts";
import type { InterfaceAddress, Netns } from "../netns/netns.ts";
import type { Survey } from "../verdict/survey.ts";
import type { Host, Probe } from "./connection.ts";
import { devicesAt, hairpinFault, sidesOf } from "./links.ts";
import { UNKNOWN_LINK } from "./packet.ts";
import type { TraceRequest } from "./requests.ts";
import { DISTANT_HOST } from "./routing.ts";
import { otherReceiverOf } from "./without-rules.ts";

interface SurveyedHost extends Host {
  /** The host's addresses on links that face the outside. */
  outward: InterfaceAddress[];
  /** One probe for each address at which this client, or any outside client, can connect to the port. */
  probesFor(request: TraceRequest, client?: string): Probe[];
}

export function hostOf(survey: Survey, kernel: Kernel): SurveyedHost {
  const { facts } = survey;
  const { routeTo, isOn, isRoutedByMark } = kernel;
  const linksAt = indexBy(facts.links, ({ index }) => [index]);
  const linkAt = (index?: number) => linksAt(index)[0];
  const { outward, podSubnets, endsAtContainers, leadsToPods } = sidesOf(survey, routeTo);
  const hostAddresses = facts.view?.hostAddresses ?? [];
  const addresses = new Map(hostAddresses.map(({ address, linkIndex }) => [address, linkAt(linkIndex)?.name]));
  const linkNamed = (wanted?: string) => facts.linksNamed(wanted)[0];
  const linkTo: Host["linkTo"] = (address, arrival) => {
    const linkIndex = linkNamed(arrival?.link)?.index;
    const index = routeTo(address, arrival && linkIndex ? { ...arrival, linkIndex } : undefined);
    return index === undefined ? undefined : (linkAt(index)?.name ?? UNKNOWN_LINK);
  };
  function whyDeadEnd(name?: string): string | undefined {
    const link = linkNamed(name);
    if (link?.isUp === false) return "has no carrier";
    return link && endsAtContainers(link) ? "leads only to containers" : undefined;
  }
  /** Leaves out a sample whose route is by another link, unless no client can be behind that link. */
  const sampleClientsAt = memoized((address: string, link: string) => {
    const [distant, ...near] = sampleClientsNear(address).filter((each) => !addresses.has(each));
    const onLink = near.filter((each) => linkTo(each) === link);
    const back = linkNamed(distant && linkTo(distant));
    return [
      ...(distant && back && (back.name === link || endsAtContainers(back)) ? [distant] : []),
      ...(onLink.length > 0 ? onLink : near.filter((each) => linkTo(each) !== back?.name && whyDeadEnd(linkTo(each)))),
    ];
  });
  function clientsOf({ from, address, link }: Probe): string[] {
    if (link === "lo") return [];
    return from ? [from] : sampleClientsAt(address, link);
  }

  /** The link on which a client on this node arrives. Undefined for a client outside the node. */
  function innerLinkOf(client: string): string | undefined {
    if (addresses.has(client) || !isRoutable(client)) return "lo";
    const link = linkTo(client);
    const isOutward = outward.some(({ linkIndex }) => linkAt(linkIndex)?.name === link);
    const { index } = linkNamed(link) ?? {};
    const isBehindLink = ({ hostLinks }: Netns) =>
      hostLinks.some((each) => each.index === index || each.master === index);
    const isPod = () => survey.judgements.some(({ owner }) => owner.addresses.includes(client));
    return !isOutward && facts.holdersOf(client).some((netns) => isBehindLink(netns) || isPod()) ? link : undefined;
  }

  function probesFor({ protocol, hostPort: port, family, ...request }: TraceRequest, client?: string): Probe[] {
    // A rule for the unspecified address was meant for all of the node's addresses.
    const hostIP = request.serviceAddress ?? (isUnspecified(request.hostIP) ? undefined : request.hostIP);
    const from = client && familyOf(client) === family ? client : undefined;
    const loopback = [hostIP ?? from].find((address) => address && !isRoutable(address));
    if (loopback && request.serviceAddress) return [];
    if (loopback) return [{ protocol, port, address: loopback, link: "lo" }];
    const destinations = hostIP
      ? hostAddresses.filter(({ address }) => address === hostIP)
      : outward.filter(({ address }) => familyOf(address) === family);
    return destinations.map(({ address, linkIndex }) => {
      // An address on lo or on a dummy link is reached through an outward link.
      const outer = outward.find((each) => each.linkIndex === linkIndex) ?? outward[0];
      const link = (from && innerLinkOf(from)) ?? linkAt(outer?.linkIndex)?.name ?? "";
      return { protocol, port, address, link, from, isService: request.serviceAddress ? true : undefined };
    });
  }

  return {
    outward,
    probesFor,
    addresses,
    podSubnets,
    isPodAddress(address) {
      const link = linkNamed(linkTo(address));
      // A default route may lead through a tunnel too.
      return link !== undefined && leadsToPods(link) && link.name !== linkTo(DISTANT_HOST[familyOf(address)]);
    },
    isOn,
    isRoutedByMark,
    linkTo,
    whyDeadEnd,
    outwardLinks: distinct(outward.flatMap(({ linkIndex }) => linkAt(linkIndex)?.name ?? [])),
    clientsOf,
    meets(base, name, peer) {
      const link = linkNamed(name);
      if (!link) return false;
      return base.family === "bridge"
        ? link.kind === "bridge"
        : devicesAt(link, peer, facts).some((each) => base.devices?.includes(each));
    },
    hairpinFault: (hairpin) => hairpinFault(hairpin, facts, kernel),
    otherReceiverOf: (probe) => otherReceiverOf(probe, facts, kernel),
  };
}

/** Sample outside clients: first a distant one, and then two neighbours of this address. */
function sampleClientsNear(address: string): string[] {
  const bytes = bytesOf(address);
  const neighbours = [1, 3].map((bits) =>
    addressFrom(Buffer.from(bytes.with(-1, bytes.readUInt8(bytes.length - 1) ^ bits))),
  );
  return [DISTANT_HOST[familyOf(address)], ...neighbours];
}
