// Finds the UDP and SCTP flows that go where no rule would send them now. A Service's flows look just like them, so each
// needs a proof: that its target would be on this node and is free, or that the rules lead its packets to a live pod.

import { contains, familyOf, inSubnets, isRoutable, prefixLengthOf, rangeOf } from "../cni/address.ts";
import { addressingOf, type Pool } from "../cni/ipam.ts";
import { describeForward, describePort, hasStickyFlows, overlapping } from "../cni/ports.ts";
import { type Chain, chainsNamed } from "../config/chains.ts";
import { distinct, indexBy, memoizedByValue, once } from "../host/collections.ts";
import { attempt, attemptAsync, okValue } from "../host/failure.ts";
import { abridge } from "../host/text.ts";
import { type Flow, readFlows } from "../netfilter/conntrack.ts";
import { readRoute } from "../netns/routes.ts";
import { apply, underLock } from "../sweep/apply.ts";
import type { Change } from "../sweep/change.ts";
import type { Env } from "../sweep/env.ts";
import { failuresIn } from "../sweep/results.ts";
import { surveyNode } from "../sweep/survey.ts";
import type { Netfilter } from "../trace/listed.ts";
import { liveRequests, tracerOf } from "../trace/ports.ts";
import type { Facts } from "../verdict/facts.ts";
import { isAddressFree } from "../verdict/leftovers.ts";
import { isLiveRule, type PortRule, portRulesOf } from "../verdict/port-rules.ts";
import type { Survey } from "../verdict/survey.ts";
import { forwardsOf } from "../writers/rules.ts";
import { openNetfilter } from "./netfilter.ts";

export interface PinnedFlow extends Flow {
  /** The network whose mode decides whether `watch` may delete it. */
  network?: string;
}

type LiveRequest = ReturnType<typeof liveRequests>[number];
type FlowTarget = Omit<Flow, "from">;

export async function findPinnedFlows(
  env: Env,
  found: Survey,
  netfilter = once(() => openNetfilter(env.programs)),
): Promise<PinnedFlow[]> {
  const { chains } = env.cni();
  const ranges = chains.flatMap((chain) =>
    chainsNamed(chains, chain.name).includes(chain) ? rangesInUse(chain, found) : [],
  );
  const live = liveRequests(found).filter(hasStickyFlows);
  const families = distinct([...ranges.map(({ subnet }) => familyOf(subnet)), ...live.map(({ family }) => family)]);
  const missedPortOf = missedPorts(live, found);
  const freeRangeOf = freeRanges(ranges, found);
  const suspects = readFlows(families, env.programs.deadline, (flow) =>
    Boolean(freeRangeOf(flow) ?? missedPortOf(flow)),
  );

  // The flows are newer than the survey, so one may lead to a pod that was born in between.
  const later = suspects.some(freeRangeOf) ? freeRanges(ranges, await surveyNode(env, "withMasquerade")) : undefined;
  const stillFreeRangeOf = (flow: Flow) => freeRangeOf(flow) && later?.(flow);
  const toFreeAddresses = suspects.flatMap((flow) => {
    const range = stillFreeRangeOf(flow);
    return range ? { ...flow, network: range.network } : [];
  });
  const others = suspects.flatMap((flow) => {
    const request = stillFreeRangeOf(flow) ? undefined : missedPortOf(flow);
    return request ? { flow, request } : [];
  });
  return [...toFreeAddresses, ...(others.length > 0 ? await leadingToPods(others, found, netfilter()) : [])];
}

/** Gives the live pod's port that a flow was sent to, unless the flow goes to a live pod that has that port. */
function missedPorts(live: LiveRequest[], found: Survey): (flow: FlowTarget) => LiveRequest | undefined {
  const requestsOn = overlapping(live, ({ target }) => target.forward);
  const servedOn = indexBy(
    portRulesOf(found).flatMap(({ rules }) => rules.filter(isLiveRule)),
    ({ forward }) => [forward.hostPort],
  );
  const isNodes = (address: string) => !isRoutable(address) || found.facts.hostAddressesAt(address).length > 0;
  return (flow) => {
    const [request] = requestsOn(flow);
    const goesThere = ({ forward }: PortRule) =>
      forward.protocol === flow.protocol &&
      forward.address === flow.address &&
      forward.containerPort === flow.containerPort;
    return request && isNodes(flow.hostIP) && !servedOn(flow.hostPort).some(goesThere) ? request : undefined;
  };
}

/** The flows whose next packet, without its conntrack entry, would be sent to the pod that has the port. */
async function leadingToPods(
  suspects: { flow: Flow; request: LiveRequest }[],
  found: Survey,
  netfilter: Netfilter,
): Promise<PinnedFlow[]> {
  const { facts } = found;
  const { pathsTo, follow } = tracerOf(found, netfilter);
  type Suspect = (typeof suspects)[number];

  /** Traces one flow of each group, and keeps the groups that pass. */
  async function passing(some: Suspect[], bySender: boolean): Promise<Suspect[]> {
    const groups = [...Map.groupBy(some, ({ flow }) => `${describePort(flow)} ${bySender && flow.from}`).values()];
    const passed = await netfilter.settle(groups, ([first]) => {
      if (!first) return false;
      const { flow, request } = first;
      const [path] = pathsTo({ ...request, hostIP: flow.hostIP }, bySender ? flow.from : undefined);
      if (path?.outcome !== "unknown" || !bySender) return path?.outcome === "reaches";
      // A filter that ledger cannot judge, such as a network policy, does not change where the packet is sent.
      return follow(path.probe).every(
        ({ end, address }) => end === "dropped" || address === request.target.forward.address,
      );
    });
    return groups.filter((_, index) => passed[index]).flat();
  }

  // One trace serves all senders outside the node, unless the rules tell them apart.
  const isOutside = ({ flow: { from } }: Suspect) =>
    isRoutable(from) && facts.hostAddressesAt(from).length + facts.holdersOf(from).length === 0;
  const ofAnybody = new Set(await passing(suspects.filter(isOutside), false));
  const rest = suspects.filter((suspect) => !ofAnybody.has(suspect));
  return [...ofAnybody, ...(await passing(rest, true))].map(({ flow, request }) => ({
    ...flow,
    network: request.target.judgement.owner.network,
  }));
}

type PodRange = Pool[number] & { network: string };

/** Gives the range of this node's pods into which a DNAT once sent a flow, if nothing holds that address now. */
function freeRanges(ranges: PodRange[], { judgements, facts }: Survey): (flow: FlowTarget) => PodRange | undefined {
  const ruled = new Set(judgements.flatMap(({ owner }) => forwardsOf(owner.groups).map(({ address }) => address)));
  const rangeAt = memoizedByValue((address: string) => {
    const range = ruled.has(address) ? undefined : ranges.find((each) => wouldBeHere(address, each, facts));
    return range && isAddressFree(address, facts) ? range : undefined;
  }, String);
  return ({ hostIP, address }) => (address === hostIP ? undefined : rangeAt(address));
}

/** A file or a cached result can name any range. One is in use if the network's bridge or a live pod of its is in it. */
function rangesInUse(chain: Chain, { facts, judgements }: Survey): PodRange[] {
  const addressing = attempt(() => addressingOf(chain));
  if (!addressing.ok || !addressing.value) return [];
  const [bridge] = facts.linksNamed(addressing.value.bridge);
  const used = [
    ...(facts.view?.hostAddresses ?? []).filter(({ linkIndex }) => linkIndex === bridge?.index),
    ...judgements.flatMap(({ owner, uses }) =>
      owner.network === chain.name ? uses.filter(({ state }) => state === "served") : [],
    ),
  ].map(({ address }) => address);
  return addressing.value.pools
    .flat()
    .filter(({ subnet }) => used.some(inSubnets([subnet])))
    .map((range) => ({ ...range, network: chain.name }));
}

/** A routed pod's route dies with it, so a wider route says nothing. Any other must lead to a bridge of pods alone. */
function wouldBeHere(address: string, { subnet, range }: Pool[number], facts: Facts): boolean {
  if (familyOf(subnet) !== familyOf(address) || !contains(range, rangeOf(address))) return false;
  const route = readRoute(address, { asInTable: true });
  const bridge = facts.bridgeFor(address);
  if (!route || route.prefixLength < prefixLengthOf(subnet)) return true;
  return bridge?.hasOnlyVeths === true && bridge.index === route.linkIndex;
}

/** Deletes the wanted ones among the pinned flows. Returns those that it has deleted, or in a dry run would. */
export async function freePinnedFlows(
  env: Env,
  found: Survey,
  isWanted: (flow: PinnedFlow) => boolean,
): Promise<PinnedFlow[]> {
  const pinned = await attemptAsync(() => findPinnedFlows(env, found));
  if (!pinned.ok) env.failures.warn("source-failed", `cannot read the flows: ${pinned.error.message}`);
  const flows = okValue(pinned)?.filter(isWanted) ?? [];
  if (flows.length === 0) return [];
  const reason = `deleted the flows ${abridge(distinct(flows.map(describeForward)), 8, ", ")}, since no rule leads there`;
  const change = { kind: "flush", code: "pinned-flow", reason, steps: { deleteFlows: flows } } satisfies Change;
  const failures = failuresIn(await underLock(env, (locked) => apply(locked, [change])));
  env.failures.problems.push(...failures);
  return failures.length === 0 ? flows : [];
}
