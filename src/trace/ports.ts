// Follows connections to the node's ports, and says whether each gets to the pod that it is meant for.

import type { Family } from "../cni/address.ts";
import { addressFrom, bytesOf, familyOf, isRoutable } from "../cni/address.ts";
import type { HostPort } from "../cni/ports.ts";
import { memoized } from "../host/collections.ts";
import type { Contender, Contest } from "../verdict/contests.ts";
import { contestsOf, isLiveContender } from "../verdict/contests.ts";
import { unread } from "../verdict/evidence.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { Judgement } from "../verdict/judge.ts";
import type { Host, Probe, TraceResult } from "./connection.ts";
import { followerOf } from "./connection.ts";
import { faultOfTurn } from "./hairpin.ts";
import type { Netfilter } from "./kernel.ts";
import { faultOfLink, sidesOf } from "./links.ts";
import { UNKNOWN_LINK } from "./packet.ts";
import { type LinkFault, type Path, pathOf, type Target } from "./path.ts";

export interface TraceRequest extends HostPort {
  family: Family;
  target?: Target;
}

export interface Tracer {
  /** A path from each of the addresses at which a client can ask for a port. */
  pathsTo(request: TraceRequest, from?: string): Path[];
  follow(probe: Probe): TraceResult[];
}

export function tracerOf(survey: Survey, { ruleset, kernel }: Netfilter): Tracer {
  const { facts } = survey;
  const { routeTo, isOn } = kernel;
  const failure = unread(facts.evidence, "links", "namespaces");
  if (failure) throw new Error(failure.reason);
  const linkAt = (index?: number) => facts.links.find((link) => link.index === index);
  const { outward, podSubnets } = sidesOf(survey, routeTo);
  const own = facts.view?.hostAddresses ?? [];
  const addresses = own.map(({ address }) => address);
  const linkNamed = (wanted?: string) => facts.links.find(({ name }) => name === wanted);
  const linkTo: Host["linkTo"] = (address, arrival) => {
    const linkIndex = linkNamed(arrival?.link)?.index;
    const index = routeTo(address, arrival && linkIndex ? { ...arrival, linkIndex } : undefined);
    return index === undefined ? undefined : (linkAt(index)?.name ?? UNKNOWN_LINK);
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
    faultOfTurn: (turn) => faultOfTurn(turn, facts, kernel),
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
    outLink === UNKNOWN_LINK ? unrouted(address) : faultOfLink(judgement, address, linkNamed(outLink), outward, facts),
  );
  function pathsTo(request: TraceRequest, from?: string): Path[] {
    const { target } = request;
    const faultBehind = (outLink?: string) => target && lastHop(target.judgement, target.forward.address, outLink);
    return probesFor(request, from).map((probe) => pathOf(probe, follow(probe), target, faultBehind));
  }
  return { pathsTo, follow };
}

export const unrouted = (address: string): LinkFault => ({
  end: "unknown",
  step: {
    place: "routing",
    text: `the rules send it on to ${address}, and the route there is not among what was read`,
  },
});

/** For "anybody": a client far away, at an address that is kept for documentation, and two neighbours of this address. */
function standInsNear(address: string): string[] {
  const bytes = bytesOf(address);
  const neighbours = [1, 3].map((bits) =>
    addressFrom(Buffer.from(bytes.with(-1, bytes.readUInt8(bytes.length - 1) ^ bits))),
  );
  return [familyOf(address) === "ipv4" ? "203.0.113.1" : "2001:db8:ffff::1", ...neighbours];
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

/** A port is meant for the live pod that has it, else for whichever pod's rule comes first. */
export const requestsFor = (contests: Contest[]): TraceRequest[] =>
  contests.flatMap(({ table: { family }, contenders }) =>
    [...Map.groupBy(contenders, ({ forward }) => forward.hostIP).values()].flatMap((rivals) => {
      const target = rivals.find(isLiveContender) ?? rivals[0];
      return target ? { ...target.forward, family, target } : [];
    }),
  );
