// Sums up the ways that a connection may go, as one answer about the pod that it is meant for.

import type { Forward } from "../cni/ports.ts";
import type { Judgement } from "../verdict/judge.ts";
import type { Probe, TraceResult } from "./connection.ts";
import type { Step } from "./walk.ts";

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

export type LinkFault = { end: "dropped" | "unknown"; step: Step };

export function pathOf(
  probe: Probe,
  results: TraceResult[],
  target: Target | undefined,
  faultBehind: (outLink?: string) => LinkFault | undefined,
): Path {
  const paths = results.map((result): Path => {
    const isOwn = target && result.address === target.forward.address && result.port === target.forward.containerPort;
    // Once it is known to go elsewhere, where it ends is not this pod's concern.
    const isElsewhere = result.dnat && !isOwn && (result.address !== undefined || result.end === "host");
    if (isElsewhere && (target || result.end === "forwarded" || result.end === "host"))
      return { probe, outcome: "taken", result };
    if (result.end === "host") return { probe, outcome: "unmapped", result };
    if (result.end !== "forwarded") return { probe, outcome: result.end, result };
    const linkFault = faultBehind(result.outLink);
    return linkFault
      ? { probe, outcome: linkFault.end, result: { ...result, steps: [...result.steps, linkFault.step] } }
      : { probe, outcome: "reaches", result };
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
