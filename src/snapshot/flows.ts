// Finds pinned flows: UDP and SCTP conntrack entries that send packets where no current rule would. A Service's flows
// look the same, so each flow needs one of two proofs: its target is a free address in this node's pod range, or the
// rules would send its packets to a live pod.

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
import { tracerOf } from "../trace/ports.ts";
import { liveRequests } from "../trace/requests.ts";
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

type PodRange = Pool[number] & { network: string };

export async function findPinnedFlows(
  env: Env,
  survey: Survey,
  netfilter = once(() => openNetfilter(env.programs)),
): Promise<PinnedFlow[]> {
  const { chains } = env.cni();
  const ranges = chains.flatMap((chain) =>
    chainsNamed(chains, chain.name).includes(chain) ? rangesInUse(chain, survey) : [],
  );
  const live = liveRequests(survey).filter(hasStickyFlows);
  const families = distinct([...ranges.map(({ subnet }) => familyOf(subnet)), ...live.map(({ family }) => family)]);
  const missedPortOf = missedPortFinder(live, survey);
  const freeRangeOf = freeRangeFinder(ranges, survey);
  const suspects = readFlows(families, env.programs.deadline, (flow) =>
    Boolean(freeRangeOf(flow) ?? missedPortOf(flow)),
  );

  // The flows were read after the survey, so a flow may lead to a pod that started in between. Survey again.
  const laterFreeRangeOf = suspects.some(freeRangeOf)
    ? freeRangeFinder(ranges, await surveyNode(env, "withMasquerade"))
    : undefined;
  const stillFreeRangeOf = (flow: Flow) => freeRangeOf(flow) && laterFreeRangeOf?.(flow);
  const toFreeAddresses = suspects.flatMap((flow) => {
    const range = stillFreeRangeOf(flow);
    return range ? { ...flow, network: range.network } : [];
  });
  const others = suspects.flatMap((flow) => {
    const request = stillFreeRangeOf(flow) ? undefined : missedPortOf(flow);
    return request ? { flow, request } : [];
  });
  return [...toFreeAddresses, ...(others.length > 0 ? await leadingToPods(others, survey, netfilter()) : [])];
}

/** Deletes the pinned flows that `isWanted` selects. Returns the flows that were deleted, or would be in a dry run. */
export async function freePinnedFlows(
  env: Env,
  survey: Survey,
  isWanted: (flow: PinnedFlow) => boolean,
): Promise<PinnedFlow[]> {
  const pinned = await attemptAsync(() => findPinnedFlows(env, survey));
  if (!pinned.ok) env.failures.warn("source-failed", `cannot read the flows: ${pinned.error.message}`);
  const flows = okValue(pinned)?.filter(isWanted) ?? [];
  if (flows.length === 0) return [];
  const reason = `deleted the flows ${abridge(distinct(flows.map(describeForward)), 8, ", ")}, since no rule leads there`;
  const change = { kind: "flush", code: "pinned-flow", reason, steps: { deleteFlows: flows } } satisfies Change;
  const failures = failuresIn(await underLock(env, (locked) => apply(locked, [change])));
  env.failures.problems.push(...failures);
  return failures.length === 0 ? flows : [];
}

/**
 * Returns a lookup from a flow to the live pod's hostPort that it was sent to. The lookup gives undefined if the flow
 * already goes to a live pod with that port.
 */
function missedPortFinder(live: LiveRequest[], survey: Survey): (flow: FlowTarget) => LiveRequest | undefined {
  const requestsOn = overlapping(live, ({ target }) => target.forward);
  const liveRulesOn = indexBy(
    portRulesOf(survey).flatMap(({ rules }) => rules.filter(isLiveRule)),
    ({ forward }) => [forward.hostPort],
  );
  const isNodeAddress = (address: string) => !isRoutable(address) || survey.facts.hostAddressesAt(address).length > 0;
  return (flow) => {
    const [request] = requestsOn(flow);
    const leadsToFlowTarget = ({ forward }: PortRule) =>
      forward.protocol === flow.protocol &&
      forward.address === flow.address &&
      forward.containerPort === flow.containerPort;
    return request && isNodeAddress(flow.hostIP) && !liveRulesOn(flow.hostPort).some(leadsToFlowTarget)
      ? request
      : undefined;
  };
}

/** The flows whose next packet, without its conntrack entry, would be sent to the pod that has the port. */
async function leadingToPods(
  suspects: { flow: Flow; request: LiveRequest }[],
  survey: Survey,
  netfilter: Netfilter,
): Promise<PinnedFlow[]> {
  const { facts } = survey;
  const { pathsTo, follow } = tracerOf(survey, netfilter);
  type Suspect = (typeof suspects)[number];

  /** Groups the flows by destination, and optionally by sender. Traces one flow of each group to decide for all. */
  async function keepReachingPod(candidates: Suspect[], bySender: boolean): Promise<Suspect[]> {
    const groups = [
      ...Map.groupBy(candidates, ({ flow }) => `${describePort(flow)} ${bySender && flow.from}`).values(),
    ];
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

  // One trace covers all senders outside the node, unless the rules treat them differently.
  const isOutside = ({ flow: { from } }: Suspect) =>
    isRoutable(from) && facts.hostAddressesAt(from).length + facts.holdersOf(from).length === 0;
  const provenForAnySender = new Set(await keepReachingPod(suspects.filter(isOutside), false));
  const rest = suspects.filter((suspect) => !provenForAnySender.has(suspect));
  return [...provenForAnySender, ...(await keepReachingPod(rest, true))].map(({ flow, request }) => ({
    ...flow,
    network: request.target.judgement.owner.network,
  }));
}

/**
 * Returns a lookup from a flow to the local pod range that contains its DNAT target. The lookup gives undefined unless
 * the target address is free and no rule leads to it.
 */
function freeRangeFinder(
  ranges: PodRange[],
  { judgements, facts }: Survey,
): (flow: FlowTarget) => PodRange | undefined {
  const ruleTargets = new Set(
    judgements.flatMap(({ owner }) => forwardsOf(owner.groups).map(({ address }) => address)),
  );
  const rangeAt = memoizedByValue((address: string) => {
    const range = ruleTargets.has(address) ? undefined : ranges.find((each) => isLocalPodAddress(address, each, facts));
    return range && isAddressFree(address, facts) ? range : undefined;
  }, String);
  return ({ hostIP, address }) => (address === hostIP ? undefined : rangeAt(address));
}

/**
 * A config file or a cached result can name any range. A range counts as in use only if it contains an address of the
 * network's bridge or of one of its live pods.
 */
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

/**
 * Whether a pod with this address would be on this node. A routed pod's route is deleted with the pod, so a route wider
 * than the subnet proves nothing. Any other route must lead to a bridge that has only veths.
 */
function isLocalPodAddress(address: string, { subnet, range }: Pool[number], facts: Facts): boolean {
  if (familyOf(subnet) !== familyOf(address) || !contains(range, rangeOf(address))) return false;
  const route = readRoute(address, { asInTable: true });
  const bridge = facts.bridgeFor(address);
  if (!route || route.prefixLength < prefixLengthOf(subnet)) return true;
  return bridge?.hasOnlyVeths === true && bridge.index === route.linkIndex;
}
