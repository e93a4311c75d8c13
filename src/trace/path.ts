// Sums up the ways that a connection may go, as one answer about the pod that it is meant for.

import type { Forward } from "../cni/ports.ts";
import type { Judgement } from "../verdict/judge.ts";
import type { Probe, TraceResult } from "./connection.ts";
import type { Step, Stop } from "./walk.ts";

/** Where a connection should end. */
export interface Target {
  judgement: Judgement;
  forward: Forward;
}

export interface Path {
  probe: Probe;
  /** `taken`: a DNAT sends it elsewhere. `unmapped`: none does, so the host itself gets it. */
  outcome: "reaches" | "taken" | "unmapped" | "dropped" | "unknown";
  /** The way that the outcome was read from. Its last step is the one that decided, or that leaves it open. */
  result: TraceResult;
  /** Where it is open: what drops the clients that do not get through. */
  otherwise?: Step;
}

export const answerOf = ({ outcome }: Path) =>
  outcome === "reaches" ? "reaches" : outcome === "unknown" ? "cannot tell" : "does not";

/** What is known of the way from the host to the pod. */
export interface LastHop {
  /** What may keep a packet that leaves by this link from the pod. */
  faultBehind(outLink?: string): Stop | undefined;
  /** A lost address takes its route along, so it is the cause of what routing then does. */
  lostGateway?: Stop;
}

export function pathOf(
  probe: Probe,
  results: TraceResult[],
  target: Target | undefined,
  lastHop: LastHop | undefined,
): Path {
  const paths = results.map((result): Path => {
    const isOwn = target && result.address === target.forward.address && result.port === target.forward.containerPort;
    // Once it is known to go elsewhere, where it ends is not this pod's concern.
    const isElsewhere = result.dnat && !isOwn && (result.address !== undefined || result.end === "host");
    if (isElsewhere && (target || result.end === "forwarded" || result.end === "host"))
      return { probe, outcome: "taken", result };
    if (result.end === "host") return { probe, outcome: "unmapped", result };
    const isRouted = result.end === "forwarded" || result.steps.at(-1)?.place === "routing";
    const fault =
      (isRouted ? lastHop?.lostGateway : undefined) ??
      (result.end === "forwarded" ? lastHop?.faultBehind(result.outLink) : undefined);
    if (!fault) return { probe, outcome: result.end === "forwarded" ? "reaches" : result.end, result };
    const outcome = fault.verdict === "drop" ? "dropped" : "unknown";
    return { probe, outcome, result: { ...result, steps: [...result.steps, fault.step] } };
  });
  const unknown = paths.find(({ outcome }) => outcome === "unknown");
  if (unknown) return unknown;
  const failing = paths.filter(({ outcome }) => outcome !== "reaches");
  const [first = paths[0]] = failing;
  if (!first) throw new Error("a packet has no way");
  // For a pod it is enough that no way reaches it. Without one, the ways must agree.
  const agrees = target
    ? failing.length === 0 || failing.length === paths.length
    : paths.every(({ outcome }) => outcome === first.outcome);
  if (agrees) return first;
  const { steps, doubt } =
    paths.find(({ result }) => result.doubt && result === first.result)?.result ??
    paths.find(({ result }) => result.doubt)?.result ??
    first.result;
  const upToDoubt = steps.slice(
    0,
    Math.max(
      0,
      steps.findIndex(({ text }) => text === doubt?.text),
    ),
  );
  return {
    probe,
    outcome: "unknown",
    otherwise: first.outcome === "dropped" ? first.result.steps.at(-1) : undefined,
    result: { ...first.result, end: "unknown", steps: doubt ? [...upToDoubt, doubt] : steps },
  };
}
