// The packets that `doctor` and `explain` follow, through a live node's rules or through saved ones.

import { distinctBy, memoized } from "../host/collections.ts";
import { attemptAsync, type ReadingsOf } from "../host/failure.ts";
import type { ProxyRules } from "../services/rules.ts";
import { type BridgedService, followBridgedServices } from "../trace/bridged-services.ts";
import type { Probe } from "../trace/connection.ts";
import { listenerProblem } from "../trace/describe.ts";
import type { Netfilter } from "../trace/listed.ts";
import type { Path } from "../trace/path.ts";
import { tracerOf } from "../trace/ports.ts";
import { liveRequests, type TraceRequest } from "../trace/requests.ts";
import type { Step } from "../trace/step.ts";
import { nodeBlindSpot } from "../verdict/facts.ts";
import { holderOf, oldestPidsOf } from "../verdict/holders.ts";
import type { Judgement } from "../verdict/judge.ts";
import { type PortRule, portRuleKey } from "../verdict/port-rules.ts";
import type { Survey } from "../verdict/survey.ts";

export interface TracedPort {
  target: PortRule;
  paths: Path[];
}

/** A pod's connection to another host, which a hostPort's rule takes. */
interface TakenEgress {
  target: PortRule;
  probe: Probe;
  steps: Step[];
}

/** Results that are computed from the rules and the kernel's answers. A snapshot file holds only those inputs. */
export interface Traces {
  paths: TracedPort[];
  takenEgress: TakenEgress[];
  bridgedServices: BridgedService[];
}

export interface TracedRequest {
  request: TraceRequest;
  path: Path;
  /** A problem inside the pod that the path reaches, such as a missing listener. */
  inPod?: string;
}

/** Every path of every request, in one list. */
export async function followAll(
  survey: Survey,
  netfilter: () => Netfilter,
  requests: TraceRequest[],
  from?: string,
): Promise<TracedRequest[]> {
  const paths = await followPorts(survey, netfilter, requests, from);
  // Read once for each pod, because the kernel walks all of its sockets to list those of one namespace.
  const socketsAt = memoized((judgement: Judgement, address: string) => {
    const netns = holderOf(judgement, address, survey.facts);
    const pids = oldestPidsOf(netns);
    if (pids.length === 0)
      return {
        problemOf: () => (netns?.inode && !nodeBlindSpot(survey.facts) ? "in which no process runs" : undefined),
      };
    const sockets = pids
      .values()
      .map((pid) => netfilter().kernel.socketsOfPod(pid))
      .find(Boolean);
    return sockets ? { problemOf: listenerProblem(sockets) } : undefined;
  });
  return requests.flatMap((request, index) =>
    (paths[index] ?? []).map((path) => {
      const { target } = request;
      if (path.outcome !== "reaches" || !target) return { request, path };
      const sockets = socketsAt(target.judgement, target.forward.address);
      const unseen = [...(path.unseen ?? []), "the pod's sockets, since none of its processes could be read"];
      return sockets ? { request, path, inPod: sockets.problemOf(target) } : { request, path: { ...path, unseen } };
    }),
  );
}

/** The paths to the ports that should work, by port, in the form that the checks take. */
export function livePortsIn(followed: TracedRequest[], survey: Survey): TracedPort[] {
  const live = new Set(liveRequests(survey).map(({ target }) => portRuleKey(target)));
  return [...Map.groupBy(followed, ({ request }) => request)].flatMap(([{ target, serviceAddress }, traced]) =>
    target && !serviceAddress && live.has(portRuleKey(target)) ? { target, paths: traced.map(({ path }) => path) } : [],
  );
}

/** One port of each pod is enough, because they share the rule that should limit them to the node's addresses. */
export async function findTakenEgress(survey: Survey, netfilter: () => Netfilter): Promise<TakenEgress[]> {
  const targets = liveRequests(survey).flatMap(({ target }) => (target.forward.hostIP ? [] : target));
  if (targets.length === 0) return [];
  const { followEgress } = tracerOf(survey, netfilter());
  const samples = distinctBy(targets, ({ forward }) => forward.address);
  const taken = await netfilter().settle(samples, (target) => {
    const { probe, results } = followEgress(target);
    const [{ steps = [], dnat = undefined } = {}] = results;
    const isTaken = dnat && results.every((each) => each.dnat?.text === dnat.text && each.address === probe.from);
    return isTaken ? [{ target, probe, steps: steps.slice(0, steps.indexOf(dnat) + 1) }] : [];
  });
  return taken.flat();
}

/** `netfilter` must return the same object each time. If it throws, only the readings that need it fail. */
export async function takeTraces(
  survey: Survey,
  netfilter: () => Netfilter,
  readProxyRules: () => Promise<ProxyRules[]>,
): Promise<ReadingsOf<Traces>> {
  return {
    paths: await attemptAsync(async () => {
      const requests = liveRequests(survey);
      const paths = await followPorts(survey, netfilter, requests);
      return requests.map(({ target }, index) => ({ target, paths: paths[index] ?? [] }));
    }),
    takenEgress: await attemptAsync(() => findTakenEgress(survey, netfilter)),
    bridgedServices: await attemptAsync(() => followBridgedServices(survey, netfilter(), readProxyRules)),
  };
}

/** For each request, one path for each address at which a client can connect to that port. */
async function followPorts(survey: Survey, netfilter: () => Netfilter, requests: TraceRequest[], from?: string) {
  if (requests.length === 0) return [];
  const { pathsTo } = tracerOf(survey, netfilter());
  return netfilter().settle(requests, (request) => pathsTo(request, from));
}
