import { describePort } from "../../cni/ports.ts";
import { describeOutcome, describeProbe, describeStep } from "../../doctor/describe-path.ts";
import type { Path, Question } from "../../doctor/paths.ts";
import { answerOf } from "../../doctor/paths.ts";
import { indent } from "./text.ts";

export interface Followed {
  question: Question;
  path: Path;
}

/** Addresses at which a port fares alike are told as one. */
export function pathLines(followed: Followed[]): string[] {
  const told = ({ question, path }: Followed) => [
    describeOutcome(path, question.target),
    ...path.fate.steps.map(describeStep),
  ];
  return [...Map.groupBy(followed, (each) => `${describePort(each.question)} ${told(each).join()}`).values()].flatMap(
    (alike) =>
      alike.slice(0, 1).flatMap((first) => {
        const [outcome, ...steps] = told(first);
        const from = alike.map(({ path }) => `for ${describeProbe(path.probe)}`);
        return [
          `${describePort(first.question)} ${outcome}`,
          ...indent([...from, ...steps.map((step, index) => `${index + 1}. ${step}`)]),
          "",
        ];
      }),
  );
}

export function pathJson({ question: { target }, path }: Followed) {
  const { probe, outcome, fate } = path;
  return {
    ...probe,
    id: target?.judgement.owner.id,
    answer: answerOf(path),
    outcome,
    to: { address: fate.address, port: fate.port },
    steps: fate.steps,
  };
}
