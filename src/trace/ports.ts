// Follows connections to the node's ports, and says whether each gets to the pod that it is meant for.

import { familyOf } from "../cni/address.ts";
import { memoized } from "../host/collections.ts";
import { unread } from "../verdict/evidence.ts";
import type { Judgement } from "../verdict/judge.ts";
import type { Survey } from "../verdict/survey.ts";
import { type Follow, followerOf, type Probe, type TraceResult } from "./connection.ts";
import { describeStep } from "./describe.ts";
import { firewallFixAt } from "./firewalls.ts";
import { hostOf } from "./host.ts";
import { lastHopOf } from "./last-hop.ts";
import type { Netfilter } from "./listed.ts";
import { UNKNOWN_LINK } from "./packet.ts";
import { type Path, pathOf, type Target } from "./path.ts";
import type { TraceRequest } from "./requests.ts";
import { DISTANT_HOST } from "./routing.ts";
import type { Step } from "./step.ts";

interface Tracer {
  /** One path for each address at which a client can connect to the port. */
  pathsTo(request: TraceRequest, from?: string): Path[];
  follow: Follow;
  /** The pod's own connection to the same port of a distant host. */
  followEgress(target: Target): { probe: Probe; results: TraceResult[] };
}

export function tracerOf(survey: Survey, { ruleset, kernel }: Netfilter): Tracer {
  const failure = unread(survey.facts.evidence, "links", "namespaces");
  if (failure) throw new Error(failure.reason);
  const host = hostOf(survey, kernel);
  const { outward, clientsOf, probesFor, linkTo } = host;
  const follow = followerOf(ruleset, host);
  const lastHopTo = memoized((judgement: Judgement, address: string) =>
    lastHopOf(judgement, address, survey, kernel, outward),
  );

  /** `fixed` has the keys of the drops to pass, as if their commands had been run. */
  function pathFor(probe: Probe, target?: Target, fixed: string[] = []): Path {
    const isFixed = (step: Step) => fixed.includes(keyOf(step));
    const lastHop = target && lastHopTo(target.judgement, target.forward.address);
    const clients = probe.link === "lo" ? [probe.address] : clientsOf(probe);
    const path = pathOf(probe, follow(probe, isFixed), target, (result) => {
      const isForwarded = result.end === "forwarded";
      const hasNoRoute = result.end === "dropped" && result.steps.at(-1)?.place === "routing";
      const fault =
        (result.dnat && lastHop?.deadPod) ||
        (hasNoRoute && lastHop?.lostGateway) ||
        (isForwarded && lastHop?.faultBehind(result, probe.protocol, clients));
      return fault && !isFixed(fault.step) ? fault : undefined;
    });
    if (path.outcome === "reaches") {
      const noClient = `the reply's route, since no sample client is routed by ${probe.link}; name one with --from`;
      const isNearOnly =
        !probe.from &&
        probe.link !== "lo" &&
        clients.length > 0 &&
        !clients.includes(DISTANT_HOST[familyOf(probe.address)]);
      return { ...path, isNearOnly, unseen: [lastHop?.unseen() ?? [], clients.length > 0 ? [] : noClient].flat() };
    }
    const drop = path.result.steps.at(-1);
    if (path.outcome !== "dropped" || !drop || !target) return path;
    const withFix = { ...drop, ...firewallFixAt(drop, target.forward, lastHop?.podSubnet) };
    // The route to the pod comes back with its gateway, and without that route the packet cannot be followed.
    const canGoOn = withFix.commands && !isFixed(drop) && drop !== lastHop?.lostGateway?.step;
    const next = canGoOn ? pathFor(probe, target, [...fixed, keyOf(drop)]) : undefined;
    const laterDrops = next?.outcome === "dropped" ? [...next.result.steps.slice(-1), ...(next.laterDrops ?? [])] : [];
    return { ...path, result: { ...path.result, steps: path.result.steps.with(-1, withFix) }, laterDrops };
  }

  function pathsTo(request: TraceRequest, from?: string): Path[] {
    const paths = probesFor(request, from).map((probe) => pathFor(probe, request.target));
    // At a Service's address, a connection that no DNAT matches goes to IPVS, which is correct.
    return request.serviceAddress ? paths.filter(({ result }) => result.dnat) : paths;
  }

  function followEgress({ forward: { protocol, hostPort: port, address: from } }: Target) {
    const probe = { protocol, port, address: DISTANT_HOST[familyOf(from)], link: linkTo(from) ?? UNKNOWN_LINK, from };
    return { probe, results: follow(probe) };
  }
  return { pathsTo, follow, followEgress };
}

/** One command may cure several steps, such as forwarding on two links. */
const keyOf = (step: Step) => step.fix ?? describeStep(step);
