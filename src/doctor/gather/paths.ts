// Lets the pure trace ask the kernel.

import { attempt } from "../../host/attempt.ts";
import { distinct, memoized } from "../../host/collections.ts";
import type { Programs } from "../../host/programs.ts";
import { targetOf } from "../../netfilter/iptables/listing.ts";
import * as bridges from "../../netns/bridges.ts";
import { readInside } from "../../netns/listeners.ts";
import { type Arrival, isSysctlOn, readRoute } from "../../netns/routes.ts";
import type { Env } from "../../sweep/env.ts";
import { surveyNode } from "../../sweep/gather.ts";
import { amissInside } from "../../trace/inside.ts";
import { liveRequests, type Path, type Target, type TraceRequest, type Tracer, tracerOf } from "../../trace/ports.ts";
import { contenderKey } from "../../verdict/contests.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import type { Sources } from "../snapshot.ts";
import { openRuleSource } from "./rule-source.ts";

/** For each request, a path from each of the addresses at which a client can ask for that port. */
async function followPorts(
  programs: Programs,
  survey: Survey,
  requests: TraceRequest[],
  from?: string,
): Promise<Path[][]> {
  if (requests.length === 0) return [];
  return traceEach(programs, survey, requests, (tracer, request) => tracer.pathsTo(request, from));
}

export function traceEach<Item, Result>(
  programs: Programs,
  survey: Survey,
  items: Item[],
  trace: (tracer: Tracer, item: Item) => Result,
): Promise<Result[]> {
  const { ruleset, settle } = openRuleSource(programs);
  const ownRouteTo = memoized((address: string) => readRoute(address));
  const routeTo = (address: string, arrival?: Arrival) =>
    arrival ? readRoute(address, { arrival }) : ownRouteTo(address);
  const tracer = tracerOf(survey, { ruleset, routeTo, isOn: memoized(isSysctlOn), ...bridges });
  return settle(items, (item) => trace(tracer, item));
}

/** Each path of each request, in one list, with what is amiss in a pod that it reaches. */
export async function followAll(programs: Programs, survey: Survey, requests: TraceRequest[], from?: string) {
  const paths = await followPorts(programs, survey, requests, from);
  return requests.flatMap((request, index) =>
    (paths[index] ?? []).map((path) => ({
      request,
      path,
      inPod: path.outcome === "reaches" && request.target ? lookInside(request.target, survey) : undefined,
    })),
  );
}

function lookInside(target: Target, { facts }: Survey): string | undefined {
  const [netns, ...others] = facts.holdersOf(target.forward.address);
  const pid = others.length === 0 ? netns?.pids[0] : undefined;
  const inside = pid === undefined ? undefined : attempt(() => readInside(pid));
  return inside?.ok ? amissInside(target, inside.value) : undefined;
}

export async function followLivePorts(env: Env, survey: Survey): Promise<Sources["paths"]> {
  const requests = liveRequests(survey);
  const paths = await followPorts(env.programs, survey, requests);
  const followed = requests.map(({ target }, index) => ({ target, paths: paths[index] ?? [] }));
  if (paths.flat().every(({ outcome }) => outcome === "reaches" || outcome === "unknown")) return followed;
  // The rules are newer than the survey, so a pod that has left in between seems to be cut off.
  const later = await surveyNode(env, "withMasquerade");
  const stillLive = new Set(liveRequests(later).map(({ target }) => contenderKey(target)));
  return followed.filter(({ target }) => stillLive.has(contenderKey(target)));
}

export async function readNatEntries(programs: Programs): Promise<string[]> {
  const { ruleset, settle } = openRuleSource(programs);
  const entries = ruleset.baseChains.filter(({ isNat, hook }) => isNat && hook === "prerouting");
  const names = await settle(entries, (base) => {
    // In nftables each writer has a table of its own.
    if (base.backend === "nftables") return [base.table];
    const chain = ruleset.chainAt(base);
    return [base.table, ...("text" in chain ? [] : chain.rules.flatMap(({ text }) => targetOf(text) ?? []))];
  });
  return distinct(names.flat());
}
