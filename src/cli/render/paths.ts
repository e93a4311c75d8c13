import { describePort } from "../../cni/ports.ts";
import { count } from "../../host/text.ts";
import type { FlowCount } from "../../netfilter/conntrack.ts";
import type { Followed } from "../../snapshot/traces.ts";
import { describeOutcome, describeProbe, describeStep } from "../../trace/describe.ts";
import { answerOf } from "../../trace/path.ts";
import { firstOf, indent } from "./text.ts";

/** Addresses at which a port fares alike are told as one. */
export function pathLines(followed: Followed[], isVerbose: boolean): string[] {
  const told = ({ request, path, inPod }: Followed) => [
    `${describeOutcome(path, request.target)}${inPod ? `, ${inPod}` : ""}`,
    ...path.result.steps.map(describeStep),
    ...(path.otherwise ? [`what does not get through is dropped at ${describeStep(path.otherwise)}`] : []),
  ];
  return [...Map.groupBy(followed, (each) => `${describePort(each.request)} ${told(each).join()}`).values()].flatMap(
    (alike) =>
      alike.slice(0, 1).flatMap((first) => {
        const [outcome, ...steps] = told(first);
        const from = alike.map(({ path }) => `for ${describeProbe(path.probe)}`);
        return [
          `${describePort(first.request)} ${outcome}`,
          ...indent([...firstOf(from, isVerbose), ...steps.map((step, index) => `${index + 1}. ${step}`)]),
          "",
        ];
      }),
  );
}

/** Without its steps, of which thousands of ports have too many. */
export function pathSummary(followed: Followed) {
  const { steps, ...summary } = pathJson(followed);
  return summary;
}

export function pathJson({ request: { target }, path, inPod }: Followed) {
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
