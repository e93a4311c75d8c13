// Combines the branches of a connection into one answer: whether it reaches the pod that it is meant for.

import type { Forward } from "../cni/ports.ts";
import type { Judgement } from "../verdict/judge.ts";
import type { Rule } from "../writers/rules.ts";
import type { Probe, TraceResult } from "./connection.ts";
import { type Step, type Stop, stop } from "./step.ts";

/** Where a connection should end. */
export interface Target {
  judgement: Judgement;
  forward: Forward;
  rule: Pick<Rule, "isProxied">;
  /** The pod whose earlier rule takes the port. */
  beatenBy?: Target;
}

export interface Path {
  probe: Probe;
  /** `taken`: a DNAT sends the connection elsewhere. `unmapped`: no DNAT matches, so the host itself gets it. */
  outcome: "reaches" | "taken" | "unmapped" | "dropped" | "unknown";
  /** The branch that the outcome came from. Its last step decided the outcome, or made it unknown. */
  result: TraceResult;
  /** If the outcome is unknown: the step that drops the clients that do not get through. */
  otherwise?: Step;
  /** If the outcome is unknown: some branches may not get to the target's DNAT rule. */
  isContested?: boolean;
  /** If it is dropped: the steps that would drop it next, each once the commands of those before it have run. */
  laterDrops?: Step[];
  /** If it reaches the pod: the parts of the round trip that were not looked at, each with the reason. */
  unseen?: string[];
  /** If it reaches the pod: only clients near the node were followed, since the default route is not by this link. */
  isNearOnly?: boolean;
}

/** What is known about the last hop, from the host to the pod. */
export interface LastHop {
  /** What may keep a forwarded packet from the pod, or the pod's reply to these clients from the host. */
  faultBehind(
    forwarded: Pick<TraceResult, "outLink" | "snatTo">,
    protocol: string,
    clients: string[],
  ): Stop | undefined;
  /** What was not looked at, and why. */
  unseen(): string | undefined;
  podSubnet?: string;
  /** Set if the pod is proven dead, so that nothing else on the way matters. */
  deadPod?: Stop;
  /** Set if the pod's gateway address is gone. Its route goes with it, so it is the real cause of a routing failure. */
  lostGateway?: Stop;
}

const LEFT_TO_PROXY = stop(
  "unknown",
  "the host",
  "its runtime serves it with a proxy, whose own connection ledger does not follow",
  { isWithoutDnat: true },
);

export function answerOf({ outcome }: Path) {
  if (outcome === "reaches") return "reaches";
  return outcome === "unknown" ? "cannot tell" : "does not";
}

/** `faultAfter` gives what stops a branch outside the node's own rules and routes. */
export function pathOf(
  probe: Probe,
  results: TraceResult[],
  target: Target | undefined,
  faultAfter: (result: TraceResult) => Stop | undefined,
): Path {
  const paths = results.map((result): Path => {
    const isAtTarget =
      target && result.address === target.forward.address && result.port === target.forward.containerPort;
    // Once the connection is known to go elsewhere, it does not matter to this pod where it ends.
    const isElsewhere = result.dnat && !isAtTarget && (result.address !== undefined || result.end === "host");
    if (isElsewhere && (target || result.end === "forwarded" || result.end === "host"))
      return { probe, outcome: "taken", result };
    if (result.end === "host" && !target?.rule.isProxied) return { probe, outcome: "unmapped", result };
    const fault = result.end === "host" ? LEFT_TO_PROXY : faultAfter(result);
    if (!fault)
      return { probe, outcome: result.end === "dropped" || result.end === "unknown" ? result.end : "reaches", result };
    const outcome = fault.verdict === "drop" ? "dropped" : "unknown";
    return { probe, outcome, result: { ...result, steps: [...result.steps, fault.step] } };
  });
  // If only some branches meet no DNAT rule, the rule at which they parted from the others is the cause of the doubt.
  const hasDnat = paths.some(({ result }) => result.dnat);
  const unknown = paths.find(
    ({ outcome, result }) => outcome === "unknown" && !(hasDnat && result.steps.at(-1)?.isWithoutDnat),
  );
  const isContested = paths.some(
    ({ outcome, result }) => outcome === "taken" || (outcome !== "dropped" && !result.dnat),
  );
  if (unknown) return { ...unknown, isContested };
  const failing = paths.filter(({ outcome }) => outcome !== "reaches");
  const [first = paths[0]] = failing;
  if (!first) throw new Error("the trace of a packet has no branch");
  // With a target, the branches need only agree on whether they reach it. Without one, their outcomes must be equal.
  const agrees =
    target && !paths.some(({ outcome }) => outcome === "unknown")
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
    isContested,
    otherwise: first.outcome === "dropped" ? first.result.steps.at(-1) : undefined,
    result: { ...first.result, end: "unknown", steps: doubt ? [...upToDoubt, doubt] : steps },
  };
}
