// Which namespace holds a pod's address. Any other namespace on the machine may have the same address, such as one of a
// nested cluster, and matters only if it is on the pod's bridge.

import { advice, command, type Fix, inTurn } from "../host/fix.ts";
import type { Link, Netns } from "../netns/netns.ts";
import { isNested, portOn } from "../netns/netns.ts";
import { type Facts, nodeBlindSpot } from "./facts.ts";
import { type Judgement, judge } from "./judge.ts";
import { ownerOfCached } from "./owners.ts";
import type { Survey } from "./survey.ts";

/** Another namespace that answers for a pod's address on the pod's bridge. */
export interface DuplicateHolder {
  netns: Netns;
  link: Link;
  /** Commands only if it is older than the pod, has no process, and belongs to no container that may be alive. */
  fix: Fix;
}

/** The host's end of the pod's veth, if its ADD named one. */
export const linkOf = ({ interfaces }: Judgement, address: string): Link | undefined =>
  interfaces.find(({ addresses }) => addresses.includes(address))?.link;

/** Undefined unless exactly one namespace can be the pod's. */
export function holderOf(judgement: Judgement, address: string, facts: Facts): Netns | undefined {
  const { id } = judgement.owner;
  const link = linkOf(judgement, address);
  const holders = facts.holdersOf(address);
  if (link) return holders.find(({ hostLinks }) => hostLinks.some(({ index }) => index === link.index));
  const candidates = holders.filter((netns) => !facts.otherContainerIn(netns, id));
  const bridge = facts.bridgeFor(address);
  const tests = [
    (netns: Netns) => facts.claimsBy(id).some((claim) => claim.netns === netns && claim.isProven),
    (netns: Netns) => netns.pids.length > 0 && netns.hostLinks.some(({ master }) => master === bridge?.index),
    (netns: Netns) => !isNested(netns),
  ];
  return tests.map((test) => candidates.filter(test)).find((passed) => passed.length === 1)?.[0];
}

export function duplicatesOf(judgement: Judgement, address: string, { facts, judgements }: Survey): DuplicateHolder[] {
  const holders = facts.holdersOf(address);
  const own = holders.length > 1 ? holderOf(judgement, address, facts) : undefined;
  const bridge = own && facts.links.find(({ index, kind }) => kind === "bridge" && portOn({ index }, own));
  if (!own || !bridge) return [];
  const assignedAt = ({ addresses }: Netns) => addresses.find((each) => each.address === address)?.assignedAt ?? 0;
  // A pod whose container is restarting may have no process, and a pod from before the install only a cached result.
  const mayBeInUse = () =>
    [
      ...judgements.filter(({ owner }) => owner.addresses.includes(address)),
      ...facts.cacheAt(address).map((cached) => judge(ownerOfCached(cached, facts), facts)),
    ].some(({ owner, verdict }) => owner.id !== judgement.owner.id && verdict !== "stale");
  return holders.flatMap((netns) => {
    const link = netns.hostLinks.find(({ master, isUp }) => master === bridge.index && isUp);
    if (netns === own || !link) return [];
    const isIdle =
      netns.inode !== undefined && netns.pids.length === 0 && !netns.kinds.includes("tun") && !nodeBlindSpot(facts);
    const isLeaked = isIdle && !mayBeInUse() && assignedAt(netns) <= assignedAt(own);
    const fix = isLeaked
      ? inTurn(command`ip link set ${link.name} down`, command`ip neighbour flush to ${address} dev ${bridge.name}`)
      : advice(`delete the pods that have ${address}, so that they are recreated`);
    return { netns, link, fix };
  });
}

/** The processes through which to look into a namespace. Any may have ended since the survey, but seldom several. */
export const oldestPidsOf = (netns?: Netns): number[] => netns?.pids.slice(0, 4) ?? [];
