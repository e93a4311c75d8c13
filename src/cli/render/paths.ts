// Prints the traced paths of packets, and the counts of conntrack flows.

import { describePort } from "../../cni/ports.ts";
import { count } from "../../host/text.ts";
import type { FlowCount } from "../../netfilter/conntrack.ts";
import type { TracedRequest } from "../../snapshot/traces.ts";
import { describeOutcome, describeProbe, describeStep } from "../../trace/describe.ts";
import { answerOf } from "../../trace/path.ts";
import { firstOf, indent } from "./text.ts";

/** Addresses from which a port's packets take the same path are printed together. */
export function pathLines(followed: TracedRequest[], isVerbose: boolean): string[] {
  const linesOf = ({ request, path, inPod }: TracedRequest) => [
    `${describeOutcome(path, request.target)}${inPod ? `, ${inPod}` : ""}`,
    ...path.result.steps.map(describeStep),
    ...(path.otherwise ? [`what does not get through is dropped at ${describeStep(path.otherwise)}`] : []),
  ];
  return [...Map.groupBy(followed, (each) => `${describePort(each.request)} ${linesOf(each).join()}`).values()].flatMap(
    (alike) =>
      alike.slice(0, 1).flatMap((first) => {
        const [outcome, ...steps] = linesOf(first);
        const from = alike.map(({ path }) => `for ${describeProbe(path.probe)}`);
        return [
          `${describePort(first.request)} ${outcome}`,
          ...indent([...firstOf(from, isVerbose), ...steps.map((step, index) => `${index + 1}. ${step}`)]),
          "",
        ];
      }),
  );
}

/** A path without its steps, which would be too much output for thousands of ports. */
export function pathSummary(followed: TracedRequest) {
  const { steps, ...summary } = pathJson(followed);
  return summary;
}

export function pathJson({ request: { target }, path, inPod }: TracedRequest) {
  const { probe, outcome, result } = path;
  return {
    ...probe,
    id: target?.judgement.owner.id,
    answer: answerOf(path),
    outcome,
    to: { address: result.address, port: result.port },
    steps: result.steps,
    inPod,
  };
}

export function flowLines(counts: FlowCount[], isVerbose: boolean): string[] {
  const lines = counts.map(
    ({ to, went, flows, unanswered }) =>
      `${count(flows, "flow")} to ${to} went to ${to.startsWith(`${went}/`) ? "no other address" : went}, ${unanswered} never answered`,
  );
  return lines.length === 0 ? [] : ["Recent flows, from conntrack:", ...indent(firstOf(lines, isVerbose)), ""];
}
