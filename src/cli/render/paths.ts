import { describePort } from "../../cni/ports.ts";
import { describeOutcome, describeProbe, describeStep } from "../../trace/describe.ts";
import type { Path, TraceRequest } from "../../trace/ports.ts";
import { answerOf } from "../../trace/ports.ts";
import { indent } from "./text.ts";

export interface Followed {
  request: TraceRequest;
  path: Path;
  /** What is amiss in the pod that it reaches. */
  inPod?: string;
}

/** Addresses at which a port fares alike are told as one. */
export function pathLines(followed: Followed[]): string[] {
  const told = ({ request, path, inPod }: Followed) => [
    `${describeOutcome(path, request.target)}${inPod ? `, ${inPod}` : ""}`,
    ...path.result.steps.map(describeStep),
  ];
  return [...Map.groupBy(followed, (each) => `${describePort(each.request)} ${told(each).join()}`).values()].flatMap(
    (alike) =>
      alike.slice(0, 1).flatMap((first) => {
        const [outcome, ...steps] = told(first);
        const from = alike.map(({ path }) => `for ${describeProbe(path.probe)}`);
        return [
          `${describePort(first.request)} ${outcome}`,
          ...indent([...from, ...steps.map((step, index) => `${index + 1}. ${step}`)]),
          "",
        ];
      }),
  );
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
