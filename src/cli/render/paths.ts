// Prints the traced paths of packets, and the counts of conntrack flows.

import { joinHostPort } from "../../cni/address.ts";
import { describePort } from "../../cni/ports.ts";
import { distinct } from "../../host/collections.ts";
import { abridge, count } from "../../host/text.ts";
import type { FlowCount } from "../../netfilter/conntrack.ts";
import type { TracedRequest } from "../../snapshot/traces.ts";
import { describeOutcome, describeProbe, describeStep, isInChain } from "../../trace/describe.ts";
import { answerOf, type Path } from "../../trace/path.ts";
import { fixLine } from "./findings.ts";
import { indent, type Line } from "./layout.ts";
import { firstOf } from "./text.ts";

/** What happens to a connection, as a phrase that follows the name of its port. */
export function describeTraced({ request, path, inPod }: TracedRequest): string {
  const unseen = path.unseen?.length ? `, but ledger did not see ${path.unseen.join(", nor ")}` : "";
  return `${describeOutcome(path, request.target)}${inPod ? `, ${inPod}` : ""}${unseen}`;
}

const sentenceOn = (traced: TracedRequest) => `${describePort(traced.request)} ${describeTraced(traced)}`;

/** One sentence on all the paths, or else on the one that most needs attention. Undefined if there is none. */
export function verdictOn(followed: TracedRequest[]): string | undefined {
  const isPlain = ({ path, inPod }: TracedRequest) =>
    !inPod && (path.outcome === "reaches" || path.outcome === "unmapped");
  const notable = followed.find((each) => !isPlain(each)) ?? followed[0];
  if (!notable) return undefined;
  const phrase = describeTraced(notable);
  const alike = followed.filter((each) => describeTraced(each) === phrase);
  const ports = distinct(alike.map(({ request }) => describePort(request)));
  const share = alike.length < followed.length ? `, on ${alike.length} of ${followed.length} paths` : "";
  return `${ports.length > 1 ? "Each of " : ""}${abridge(ports, 4, ", ")} ${phrase}${share}`;
}

/**
 * Addresses from which a port's packets take the same path are printed together. `said` has the sentences and the fixes
 * that the output already holds.
 */
export function pathLines(followed: TracedRequest[], isVerbose: boolean, said: string[]): Line[] {
  const keyOf = (each: TracedRequest) => `${sentenceOn(each)} ${each.path.result.steps.map(describeStep)}`;
  const paragraphs = [...Map.groupBy(followed, keyOf).values()].flatMap((alike) =>
    alike.slice(0, 1).map((first) => {
      const { result, otherwise, laterDrops = [] } = first.path;
      const fixes = [...result.steps.slice(-1), ...laterDrops].filter(({ fix }) => fix && !said.includes(fix));
      return [
        said.includes(sentenceOn(first)) ? "Its path:" : sentenceOn(first),
        ...indent([
          ...fixes.map(fixLine),
          ...firstOf(
            alike.map(({ path }) => `for ${describeProbe(path.probe)}`),
            isVerbose,
          ),
          ...(isVerbose
            ? result.steps.map((step, index) => `${index + 1}. ${describeStep(step)}`)
            : briefSteps(first.path)),
          ...(first.path.isNearOnly
            ? ["a distant client was not followed, since no default route leaves by that link"]
            : []),
          ...laterDrops.map((step) => `once that is fixed, it is dropped at ${describeStep(step)}`),
          ...(otherwise ? [`what does not get through is dropped at ${describeStep(otherwise)}`] : []),
        ]),
        "",
      ];
    }),
  );
  return firstOf(paragraphs, isVerbose).flat();
}

/** One line for the chains of each table, and the whole text of only the step that stopped the packet. */
function briefSteps({ outcome, result: { steps, dnat, address, port } }: Path): string[] {
  const isStopped = outcome === "dropped" || outcome === "unknown";
  const lines: string[] = [];
  let lastTable: string | undefined;
  for (const step of steps) {
    const [, table, chain] = (isInChain(step) && !step.isTie && /^(.*) (\S+)$/.exec(step.place)) || [];
    const stops = isStopped && step === steps.at(-1);
    if (!table || stops) lines.push(describeStep(step));
    else lines.push(table === lastTable ? `${lines.pop()} > ${chain}` : step.place);
    lastTable = step === dnat ? undefined : table;
    if (step === dnat && !stops && address) lines.push(`DNAT to ${port ? joinHostPort(address, port) : address}`);
  }
  return lines;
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
    unseen: path.unseen,
    nearOnly: path.isNearOnly,
    laterDrops: path.laterDrops,
  };
}

export function flowLines(counts: FlowCount[], isVerbose: boolean): Line[] {
  const lines = counts.map(
    ({ to, went, flows, unanswered, halfOpen }) =>
      `${count(flows, "flow")} to ${to} went to ${to.startsWith(`${went}/`) ? "no other address" : went}, ${unanswered} never answered${halfOpen ? `, ${halfOpen} half open` : ""}`,
  );
  return lines.length === 0 ? [] : ["Recent flows, from conntrack:", ...indent(firstOf(lines, isVerbose)), ""];
}
