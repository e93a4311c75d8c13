// Combines the branches of a connection into one answer: whether it reaches the pod that it is meant for.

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
  /** `taken`: a DNAT sends the connection elsewhere. `unmapped`: no DNAT matches, so the host itself gets it. */
  outcome: "reaches" | "taken" | "unmapped" | "dropped" | "unknown";
  /** The branch that the outcome came from. Its last step decided the outcome, or made it unknown. */
  result: TraceResult;
  /** If the outcome is unknown: the step that drops the clients that do not get through. */
  otherwise?: Step;
}

/** What is known about the last hop, from the host to the pod. */
export interface LastHop {
  /** What may keep a packet that leaves by this link from the pod. */
  faultBehind(outLink?: string): Stop | undefined;
  /** Set if the pod's gateway address is gone. Its route goes with it, so it is the real cause of a routing failure. */
  lostGateway?: Stop;
}

export function answerOf({ outcome }: Path) {
  if (outcome === "reaches") return "reaches";
  return outcome === "unknown" ? "cannot tell" : "does not";
}

export function pathOf(
  probe: Probe,
  results: TraceResult[],
  target: Target | undefined,
  lastHop: LastHop | undefined,
): Path {
  const paths = results.map((result): Path => {
    const isAtTarget =
      target && result.address === target.forward.address && result.port === target.forward.containerPort;
    // Once the connection is known to go elsewhere, it does not matter to this pod where it ends.
    const isElsewhere = result.dnat && !isAtTarget && (result.address !== undefined || result.end === "host");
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
  if (!first) throw new Error("the trace of a packet has no branch");
  // With a target, the branches need only agree on whether they reach it. Without one, their outcomes must be equal.
  const agrees = target
    ? failing.length === 0 || failing.length === paths.length
    : paths.every(({ outcome }) => outcome === first.outcome);
  if (agrees) return first;
  const { steps, doubt } =
    paths.find(({ result }) => result.doubt && result === first.result)?.result ??
    paths.find(({ result }) => result.doubt)?.result ??
    first.result;
  const doubtIndex = steps.findIndex(({ text }) => text === doubt?.text);
  const upToDoubt = doubtIndex === -1 ? [] : steps.slice(0, doubtIndex);
  return {
    probe,
    outcome: "unknown",
    otherwise: first.outcome === "dropped" ? first.result.steps.at(-1) : undefined,
    result: { ...first.result, end: "unknown", steps: doubt ? [...upToDoubt, doubt] : steps },
  };
}
