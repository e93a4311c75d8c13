// The packets that `doctor` and `explain` follow, through a live node's rules or through saved ones.

import { memoized } from "../host/collections.ts";
import { attemptAsync, type ReadingsOf } from "../host/failure.ts";
import type { ProxyRules } from "../services/rules.ts";
import { type BridgedService, followBridgedServices } from "../trace/bridged-services.ts";
import { listenerProblem } from "../trace/describe.ts";
import type { Netfilter } from "../trace/listed.ts";
import type { Path } from "../trace/path.ts";
import { liveRequests, type TraceRequest, tracerOf } from "../trace/ports.ts";
import type { PortRule } from "../verdict/port-rules.ts";
import type { Survey } from "../verdict/survey.ts";

export interface TracedPort {
  target: PortRule;
  paths: Path[];
}

/** What follows from the rules and the kernel's answers. A snapshot file has those, and these are traced again. */
export interface Traces {
  paths: TracedPort[];
  bridgedServices: BridgedService[];
}

export interface Followed {
  request: TraceRequest;
  path: Path;
  /** What is amiss in the pod that it reaches. */
  inPod?: string;
}

/** For each request, a path from each of the addresses at which a client can ask for that port. */
async function followPorts(survey: Survey, open: () => Netfilter, requests: TraceRequest[], from?: string) {
  if (requests.length === 0) return [];
  const { pathsTo } = tracerOf(survey, open());
  return open().settle(requests, (request) => pathsTo(request, from));
}

/** Each path of each request, in one list. */
export async function followAll(
  survey: Survey,
  open: () => Netfilter,
  requests: TraceRequest[],
  from?: string,
): Promise<Followed[]> {
  const paths = await followPorts(survey, open, requests, from);
  // Once for each pod: the kernel walks all of its sockets to list those of one namespace.
  const listenerProblemAt = memoized((address: string) => {
    const [netns, ...others] = survey.facts.holdersOf(address);
    const pid = others.length === 0 ? netns?.pids[0] : undefined;
    const inside = pid === undefined ? undefined : open().kernel.insideOf(pid);
    return inside && listenerProblem(inside);
  });
  return requests.flatMap((request, index) =>
    (paths[index] ?? []).map((path) => {
      const { target } = request;
      return {
        request,
        path,
        inPod: path.outcome === "reaches" && target ? listenerProblemAt(target.forward.address)?.(target) : undefined,
      };
    }),
  );
}

/** `open` gives the same each time. It may throw, which fails only the readings that need it. */
export async function takeTraces(
  survey: Survey,
  open: () => Netfilter,
  readProxyRules: () => Promise<ProxyRules[]>,
): Promise<ReadingsOf<Traces>> {
  return {
    paths: await attemptAsync(async () => {
      const requests = liveRequests(survey);
      const paths = await followPorts(survey, open, requests);
      return requests.map(({ target }, index) => ({ target, paths: paths[index] ?? [] }));
    }),
    bridgedServices: await attemptAsync(() => followBridgedServices(survey, open(), readProxyRules)),
  };
}
