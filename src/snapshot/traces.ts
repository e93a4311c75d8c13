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

/** Results that are computed from the rules and the kernel's answers. A snapshot file holds only those inputs. */
export interface Traces {
  paths: TracedPort[];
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
  const listenerProblemAt = memoized((address: string) => {
    const [netns, ...others] = survey.facts.holdersOf(address);
    const pid = others.length === 0 ? netns?.pids[0] : undefined;
    const inside = pid === undefined ? undefined : netfilter().kernel.socketsOfPod(pid);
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
    bridgedServices: await attemptAsync(() => followBridgedServices(survey, netfilter(), readProxyRules)),
  };
}

/** For each request, one path for each address at which a client can connect to that port. */
async function followPorts(survey: Survey, netfilter: () => Netfilter, requests: TraceRequest[], from?: string) {
  if (requests.length === 0) return [];
  const { pathsTo } = tracerOf(survey, netfilter());
  return netfilter().settle(requests, (request) => pathsTo(request, from));
}
