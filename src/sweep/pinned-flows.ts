// Flows that outlive all else of a dead pod. A Service's flows to other nodes' pods look just like them, so each needs a
// proof that its target would be on this node.

import { contains, familyOf, inSubnets, prefixLengthOf, rangeOf } from "../cni/address.ts";
import { addressingOf, type Pool } from "../cni/ipam.ts";
import type { Forward } from "../cni/ports.ts";
import { type Chain, chainsNamed } from "../config/chains.ts";
import { attempt, attemptAsync } from "../host/attempt.ts";
import { distinct, memoized } from "../host/collections.ts";
import { readTranslatedFlows } from "../netfilter/conntrack.ts";
import { readRoute } from "../netns/routes.ts";
import type { Facts } from "../verdict/facts.ts";
import type { Survey } from "../verdict/inquiry.ts";
import { isAddressFree } from "../verdict/leftovers.ts";
import { forwardsOf } from "../writers/rules.ts";
import type { Env } from "./env.ts";
import { surveyNode } from "./gather.ts";
import type { Outcome } from "./outcome.ts";
import { withWriter } from "./writer.ts";

/** The flows that a DNAT once sent to an address of this node's pods which nothing holds now. */
export async function findPinnedFlows(env: Env, found: Survey): Promise<Forward[]> {
  const { chains } = env.cni();
  const ranges = chains.flatMap((chain) =>
    chainsNamed(chains, chain.name).includes(chain) ? rangesInUse(chain, found) : [],
  );
  if (ranges.length === 0) return [];
  const ruled = new Set(
    found.judgements.flatMap(({ owner }) => forwardsOf(owner.groups).map(({ address }) => address)),
  );
  const isPinning = ({ facts }: Survey) =>
    memoized(
      (address: string) =>
        !ruled.has(address) &&
        ranges.some((range) => wouldBeHere(address, range, facts)) &&
        isAddressFree(address, facts),
    );
  const families = distinct(ranges.map(({ subnet }) => familyOf(subnet)));
  const suspects = readTranslatedFlows(families, env.programs.deadline, isPinning(found));
  // The flows are newer than the survey, so one may lead to a pod that was born in between.
  const isStillPinning = suspects.length > 0 ? isPinning(await surveyNode(env, "withMasquerade")) : undefined;
  return suspects.filter(({ address }) => isStillPinning?.(address));
}

/** A file or a cached result can name any range. One is in use if the network's bridge or a live pod of its is in it. */
function rangesInUse(chain: Chain, { facts, judgements }: Survey): Pool {
  const addressing = attempt(() => addressingOf(chain));
  if (!addressing.ok || !addressing.value) return [];
  const [bridge] = facts.linksNamed(addressing.value.bridge);
  const used = [
    ...(facts.view?.hostAddresses ?? []).filter(({ linkIndex }) => linkIndex === bridge?.index),
    ...judgements.flatMap(({ owner, uses }) =>
      owner.network === chain.name ? uses.filter(({ state }) => state === "served") : [],
    ),
  ].map(({ address }) => address);
  return addressing.value.pools.flat().filter(({ subnet }) => used.some(inSubnets([subnet])));
}

/** A routed pod's route dies with it, so a wider route says nothing. Any other must lead to a bridge of pods alone. */
function wouldBeHere(address: string, { subnet, range }: Pool[number], facts: Facts): boolean {
  if (familyOf(subnet) !== familyOf(address) || !contains(range, rangeOf(address))) return false;
  const route = readRoute(address, { asInTable: true });
  const bridge = facts.bridgeFor(address);
  if (!route || route.prefixLength < prefixLengthOf(subnet)) return true;
  return bridge?.hasOnlyVeths === true && bridge.index === route.linkIndex;
}

/** Returns those that it has flushed, or with `dryRun` would. */
export async function flushPinnedFlows(env: Env, found: Survey, dryRun: boolean, outcome: Outcome): Promise<Forward[]> {
  const flows = await attemptAsync(() => findPinnedFlows(env, found));
  if (!flows.ok) outcome.warnings.push({ code: "source-failed", reason: `cannot read the flows: ${flows.why}` });
  if (!flows.ok || flows.value.length === 0) return [];
  return dryRun || (await withWriter(env, outcome, (writer) => writer.unpin(flows.value))).ok ? flows.value : [];
}
