// Follows connections to the node's ports, and says whether each gets to the pod that it is meant for.

import { addressFrom, bytesOf, type Family, familyOf, isRoutable } from "../cni/address.ts";
import type { HostPort } from "../cni/ports.ts";
import { indexBy, memoized } from "../host/collections.ts";
import { IPVS_LINK } from "../services/rules.ts";
import { unread } from "../verdict/evidence.ts";
import type { Judgement } from "../verdict/judge.ts";
import { isLiveRule, type PortRule, type PortRules, portRulesOf } from "../verdict/port-rules.ts";
import type { Survey } from "../verdict/survey.ts";
import { followerOf, type Host, type Probe, type TraceResult } from "./connection.ts";
import { devicesAt, faultOfLink, hairpinFault, lostGatewayOf, sidesOf } from "./links.ts";
import type { Netfilter } from "./listed.ts";
import { UNKNOWN_LINK } from "./packet.ts";
import { type LastHop, type Path, pathOf, type Target } from "./path.ts";
import { routing } from "./routing.ts";
import type { Stop } from "./walk.ts";

export interface TraceRequest extends HostPort {
  family: Family;
  target?: Target;
  /** Connect to this address of kube-ipvs0 instead of the node's own addresses. */
  serviceAddress?: string;
}

interface Tracer {
  /** One path for each address at which a client can connect to the port. */
  pathsTo(request: TraceRequest, from?: string): Path[];
  follow(probe: Probe): TraceResult[];
}

export function tracerOf(survey: Survey, { ruleset, kernel }: Netfilter): Tracer {
  const { facts } = survey;
  const { routeTo, isOn } = kernel;
  const failure = unread(facts.evidence, "links", "namespaces");
  if (failure) throw new Error(failure.reason);
  const linksAt = indexBy(facts.links, ({ index }) => [index]);
  const linkAt = (index?: number) => linksAt(index)[0];
  const { outward, podSubnets } = sidesOf(survey, routeTo);
  const hostAddresses = facts.view?.hostAddresses ?? [];
  const addresses = new Map(hostAddresses.map(({ address, linkIndex }) => [address, linkAt(linkIndex)?.name]));
  const linkNamed = (wanted?: string) => facts.linksNamed(wanted)[0];
  const linkTo: Host["linkTo"] = (address, arrival) => {
    const linkIndex = linkNamed(arrival?.link)?.index;
    const index = routeTo(address, arrival && linkIndex ? { ...arrival, linkIndex } : undefined);
    return index === undefined ? undefined : (linkAt(index)?.name ?? UNKNOWN_LINK);
  };
  const sampleClientsAt = memoized((address: string, link: string) =>
    sampleClientsNear(address).filter((each) => !addresses.has(each) && linkTo(each) === link),
  );
  function clientsOf({ from, address, link }: Probe): string[] {
    if (link === "lo") return [];
    return from ? [from] : sampleClientsAt(address, link);
  }
  const follow = followerOf(ruleset, {
    addresses,
    podSubnets,
    isOn,
    linkTo,
    clientsOf,
    meets(base, name, peer) {
      const link = linkNamed(name);
      if (!link) return false;
      return base.family === "bridge"
        ? link.kind === "bridge"
        : devicesAt(link, peer, facts).some((each) => base.devices?.includes(each));
    },
    hairpinFault: (hairpin) => hairpinFault(hairpin, facts, kernel),
  });

  /** The link on which a client on this node arrives. Undefined for a client outside the node. */
  function innerLinkOf(client: string): string | undefined {
    if (addresses.has(client) || !isRoutable(client)) return "lo";
    const link = linkTo(client);
    const isOutward = outward.some(({ linkIndex }) => linkAt(linkIndex)?.name === link);
    return facts.holdersOf(client).length > 0 && !isOutward ? link : undefined;
  }

  function probesFor({ protocol, hostPort: port, family, ...request }: TraceRequest, client?: string): Probe[] {
    const hostIP = request.serviceAddress ?? request.hostIP;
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
  const lastHopTo = memoized(
    (judgement: Judgement, address: string): LastHop => ({
      lostGateway: lostGatewayOf(address, facts, kernel),
      faultBehind: memoized((outLink) =>
        outLink === UNKNOWN_LINK
          ? unrouted(address)
          : faultOfLink(judgement, address, linkNamed(outLink), outward, facts),
      ),
    }),
  );
  function pathsTo(request: TraceRequest, from?: string): Path[] {
    const { target, serviceAddress } = request;
    const lastHop = target && lastHopTo(target.judgement, target.forward.address);
    const paths = probesFor(request, from).map((probe) => pathOf(probe, follow(probe), target, lastHop));
    // At a Service's address, a connection that no DNAT matches goes to IPVS, which is correct.
    return serviceAddress ? paths.filter(({ result }) => result.dnat) : paths;
  }
  return { pathsTo, follow };
}

export const unrouted = (address: string): Stop =>
  routing("unknown", `the rules send it on to ${address}, and the route there is not among what was read`);

/**
 * The ports that should reach a live pod. This leaves out the ports of a pod that has had a DEL, and those that other
 * checks report: behind another pod's rule, or in a table that lacks a shared rule.
 */
export function liveRequests(survey: Survey): (TraceRequest & { target: PortRule })[] {
  return portRulesOf(survey).flatMap(({ table, rules }) =>
    rules.flatMap((target) => {
      const { judgement, forward, beatenBy } = target;
      const isLeaving = judgement.owner.records.some(({ deleted }) => deleted);
      const shouldWork = isLiveRule(target) && !isLeaving && !beatenBy && table.missingSharedRules.length === 0;
      return shouldWork ? { ...forward, family: table.family, target } : [];
    }),
  );
}

/** One request for each port. Its target is the live pod that has the port, or else the pod whose rule comes first. */
export const requestsFor = (portRules: PortRules[]): TraceRequest[] =>
  portRules.flatMap(({ table: { family }, rules }) =>
    [...Map.groupBy(rules, ({ forward }) => forward.hostIP).values()].flatMap((sameHostIp) => {
      const target = sameHostIp.find(isLiveRule) ?? sameHostIp[0];
      return target ? { ...target.forward, family, target } : [];
    }),
  );

/** kube-proxy's ipvs mode makes each Service's address local, so a hostPort rule matches at those addresses too. */
export function atServiceAddresses(requests: TraceRequest[], { facts }: Survey): TraceRequest[] {
  const [link] = facts.linksNamed(IPVS_LINK);
  const addresses = (facts.view?.hostAddresses ?? []).filter(({ linkIndex }) => linkIndex === link?.index);
  return requests
    .filter(({ target, hostIP }) => target && !hostIP)
    .flatMap((request) =>
      addresses.flatMap(({ address }) =>
        familyOf(address) === request.family ? { ...request, serviceAddress: address } : [],
      ),
    );
}

/** Sample outside clients: a distant address from a documentation range, and two neighbours of this address. */
function sampleClientsNear(address: string): string[] {
  const bytes = bytesOf(address);
  const neighbours = [1, 3].map((bits) =>
    addressFrom(Buffer.from(bytes.with(-1, bytes.readUInt8(bytes.length - 1) ^ bits))),
  );
  return [familyOf(address) === "ipv4" ? "203.0.113.1" : "2001:db8:ffff::1", ...neighbours];
}
