// Follows connections to the node's ports, and says whether each gets to the pod that it is meant for.

import type { Family } from "../cni/address.ts";
import { addressFrom, bytesOf, familyOf, isRoutable } from "../cni/address.ts";
import type { Forward, HostPort } from "../cni/ports.ts";
import { indexBy, memoized } from "../host/collections.ts";
import type { InterfaceAddress, Link } from "../netns/netns.ts";
import type { Arrival, Route } from "../netns/routes.ts";
import type { Contender } from "../verdict/contests.ts";
import { contestsOf, isLiveContender } from "../verdict/contests.ts";
import { unread } from "../verdict/evidence.ts";
import type { Facts } from "../verdict/facts.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { Judgement } from "../verdict/judge.ts";
import type { Host, Probe, TraceResult } from "./connection.ts";
import { followerOf } from "./connection.ts";
import { type Bridges, faultOfTurn } from "./hairpin.ts";
import type { Ruleset } from "./ruleset.ts";
import type { Step } from "./walk.ts";

/** Where a connection should end. */
export interface Target {
  judgement: Judgement;
  forward: Forward;
}

export interface TraceRequest extends HostPort {
  family: Family;
  target?: Target;
}

export interface Path {
  probe: Probe;
  /** `taken`: a DNAT sends it elsewhere. `unmapped`: none does, so the host itself gets it. */
  outcome: "reaches" | "taken" | "unmapped" | "dropped" | "unknown";
  /** The way that the outcome was read from. Its last step is the one that decided, or that leaves it open. */
  result: TraceResult;
  /** Where it is open: what drops the clients that do not get through. */
  otherwise?: Step;
}

export const answerOf = ({ outcome }: Path) =>
  outcome === "reaches" ? "reaches" : outcome === "unknown" ? "cannot tell" : "does not";

/** What a trace asks as it goes. */
export interface Kernel extends Pick<Host, "isOn">, Bridges {
  ruleset: Ruleset;
  routeTo(address: string, arrival?: Arrival): Route | undefined;
}

export interface Tracer {
  /** A path from each of the addresses at which a client can ask for a port. */
  pathsTo(request: TraceRequest, from?: string): Path[];
  follow(probe: Probe): TraceResult[];
}

export function tracerOf(survey: Survey, { ruleset, routeTo, isOn, ...bridges }: Kernel): Tracer {
  const { facts } = survey;
  const failure = unread(facts.evidence, "links", "namespaces");
  if (failure) throw new Error(failure.reason);
  const linkAt = (index?: number) => facts.links.find((link) => link.index === index);
  const { outward, podSubnets } = sidesOf(survey, routeTo);
  const own = facts.view?.hostAddresses ?? [];
  const addresses = own.map(({ address }) => address);
  const linkNamed = (wanted?: string) => facts.links.find(({ name }) => name === wanted);
  const linkTo: Host["linkTo"] = (address, arrival) => {
    const linkIndex = linkNamed(arrival?.link)?.index;
    const route = routeTo(address, arrival && linkIndex ? { ...arrival, linkIndex } : undefined);
    return route && (linkAt(route.linkIndex)?.name ?? "");
  };
  function clientsOf({ from, address, link }: Probe): string[] {
    if (link === "lo") return [];
    if (from) return [from];
    return standInsNear(address).filter((each) => !addresses.includes(each) && linkTo(each) === link);
  }
  const follow = followerOf(ruleset, {
    addresses,
    podSubnets,
    isOn,
    linkTo,
    clientsOf,
    faultOfTurn: (turn) => faultOfTurn(turn, facts, bridges),
  });

  /** The link by which a client of this node's own comes in. */
  function innerLinkOf(client: string): string | undefined {
    if (addresses.includes(client) || !isRoutable(client)) return "lo";
    const link = linkTo(client);
    const isOutward = outward.some(({ linkIndex }) => linkAt(linkIndex)?.name === link);
    return facts.holdersOf(client).length > 0 && !isOutward ? link : undefined;
  }

  function probesFor({ protocol, hostPort: port, hostIP, family }: TraceRequest, client?: string): Probe[] {
    const from = client && familyOf(client) === family ? client : undefined;
    const loopback = [hostIP ?? from].find((address) => address && !isRoutable(address));
    if (loopback) return [{ protocol, port, address: loopback, link: "lo" }];
    const open = hostIP
      ? own.filter(({ address }) => address === hostIP)
      : outward.filter(({ address }) => familyOf(address) === family);
    return open.map(({ address, linkIndex }) => {
      // An address on lo or a dummy link is reached through another.
      const outer = outward.find((each) => each.linkIndex === linkIndex) ?? outward[0];
      const link = (from && innerLinkOf(from)) ?? linkAt(outer?.linkIndex)?.name ?? "";
      return { protocol, port, address, link, from };
    });
  }
  const lastHop = memoized((judgement: Judgement, address: string, outLink?: string) =>
    faultOfLink(judgement, address, linkNamed(outLink), outward, facts),
  );
  function pathsTo(request: TraceRequest, from?: string): Path[] {
    const { target } = request;
    const faultBehind = (outLink?: string) => target && lastHop(target.judgement, target.forward.address, outLink);
    return probesFor(request, from).map((probe) => pathOf(probe, follow(probe), target, faultBehind));
  }
  return { pathsTo, follow };
}

/** For "anybody": a client far away, at an address that is kept for documentation, and two neighbours of this address. */
function standInsNear(address: string): string[] {
  const bytes = bytesOf(address);
  const neighbours = [1, 3].map((bits) =>
    addressFrom(Buffer.from(bytes.with(-1, bytes.readUInt8(bytes.length - 1) ^ bits))),
  );
  return [familyOf(address) === "ipv4" ? "203.0.113.1" : "2001:db8:ffff::1", ...neighbours];
}

const INNER_KINDS = ["dummy", "vxlan", "geneve", "ipip"];

/** The host's addresses that face the outside, and the subnets of those that face containers. */
function sidesOf({ facts, judgements }: Survey, routeTo: Kernel["routeTo"]) {
  const podLinks = new Set(judgements.flatMap(({ interfaces }) => interfaces.map(({ link }) => link?.index)));
  const portsOf = indexBy(facts.links, ({ master }) => [master]);
  // Cilium and Antrea route their pods to one such link, where BPF or Open vSwitch takes the packet on.
  const isPodGateway = ({ index, kind, peerNetnsId }: Link) =>
    (kind === "openvswitch" || (kind === "veth" && peerNetnsId === undefined)) &&
    judgements.some(({ uses }) =>
      uses.some(({ address, state }) => state === "served" && routeTo(address)?.linkIndex === index),
    );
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
    (link) => !isInward(link) && link.name !== "lo" && !INNER_KINDS.includes(link.kind ?? ""),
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

type LinkFault = { end: "dropped" | "unknown"; step: Step };

/** What may keep a packet that the host routes to this address from the pod's own link. */
function faultOfLink(
  { owner, interfaces }: Judgement,
  address: string,
  out: Link | undefined,
  outward: InterfaceAddress[],
  facts: Facts,
): LinkFault | undefined {
  const fault = (end: LinkFault["end"], text: string) => ({ end, step: { place: "the pod's link", text } });
  const known = interfaces.find(({ addresses }) => addresses.includes(address))?.link;
  const holders = facts.holdersOf(address).filter((netns) => !facts.otherContainerIn(netns, owner.id));
  const links = known ? [known] : holders.flatMap(({ hostLinks }) => hostLinks);
  const link = links.find(({ index, master }) => index === out?.index || master === out?.index);
  if (!out || !links[0]) return fault("unknown", "no link of the host is known to lead to the pod");
  if (link) {
    const down = [link, out].find(({ isUp }) => !isUp);
    return down && fault("dropped", `${down.name} is down`);
  }
  // A pod with a second interface may have this address on one that is no veth.
  const hasOthers = holders.some(
    ({ addresses }) => addresses.filter((each) => familyOf(each.address) === familyOf(address)).length > 1,
  );
  if (!known && hasOthers) return fault("unknown", `it is not known which of the pod's interfaces has ${address}`);
  if (out.kind === "bridge" && !links[0].master)
    return fault("dropped", `${links[0].name} is not on the bridge ${out.name}`);
  const isOnBridge = facts.links.some(({ index, kind }) => index === links[0]?.master && kind === "bridge");
  const isTunnel = out.kind === "wireguard" || (out.kind === "tun" && isOnBridge);
  const isAstray = out.kind === "bridge" || isTunnel || outward.some(({ linkIndex }) => linkIndex === out.index);
  const text = `${address} is routed to ${out.name}, and the pod is behind ${links[0].name}`;
  // Cilium and Open vSwitch get it from there to the pod by means that we do not see.
  return isAstray ? { end: "dropped", step: { place: "routing", text } } : fault("unknown", text);
}

function pathOf(
  probe: Probe,
  results: TraceResult[],
  target: Target | undefined,
  faultBehind: (outLink?: string) => LinkFault | undefined,
): Path {
  const paths = results.map((result): Path => {
    const isOwn = target && result.address === target.forward.address && result.port === target.forward.containerPort;
    // Once it is known to go elsewhere, where it ends is not this pod's concern.
    const isElsewhere = result.dnat && !isOwn && (result.address !== undefined || result.end === "host");
    if (isElsewhere && (target || result.end === "forwarded" || result.end === "host"))
      return { probe, outcome: "taken", result };
    if (result.end === "host") return { probe, outcome: "unmapped", result };
    if (result.end !== "forwarded") return { probe, outcome: result.end, result };
    const linkFault = faultBehind(result.outLink);
    return linkFault
      ? { probe, outcome: linkFault.end, result: { ...result, steps: [...result.steps, linkFault.step] } }
      : { probe, outcome: "reaches", result };
  });
  const unknown = paths.find(({ outcome }) => outcome === "unknown");
  if (unknown) return unknown;
  const failing = paths.filter(({ outcome }) => outcome !== "reaches");
  const [first = paths[0]] = failing;
  if (!first) throw new Error("a packet has no way");
  // For a pod it is enough that no way reaches it. Without one, the ways must agree.
  const agrees = target
    ? failing.length === 0 || failing.length === paths.length
    : paths.every(({ outcome }) => outcome === first.outcome);
  if (agrees) return first;
  const { steps, doubt } =
    paths.find(({ result }) => result.doubt && result === first.result)?.result ??
    paths.find(({ result }) => result.doubt)?.result ??
    first.result;
  return {
    probe,
    outcome: "unknown",
    otherwise: first.outcome === "dropped" ? first.result.steps.at(-1) : undefined,
    result: {
      ...first.result,
      end: "unknown",
      steps: doubt
        ? [
            ...steps.slice(
              0,
              Math.max(
                0,
                steps.findIndex(({ text }) => text === doubt.text),
              ),
            ),
            doubt,
          ]
        : steps,
    },
  };
}

/** The ports of live pods that no other pod's rule beats. Those that one does are `shadowed` or in `conflict`. */
export function liveRequests(survey: Survey): (TraceRequest & { target: Contender })[] {
  return contestsOf(survey).flatMap(({ table, contenders }) =>
    contenders.flatMap((target) => {
      const { judgement, forward, beatenBy } = target;
      const isLeaving = judgement.owner.records.some(({ deleted }) => deleted);
      const isOwed = isLiveContender(target) && !isLeaving && !beatenBy && table.missingSharedRules.length === 0;
      return isOwed ? { ...forward, family: table.family, target } : [];
    }),
  );
}
