import { count } from "../../host/text.ts";
import type { FlowCount } from "../../netfilter/conntrack.ts";
import { firstOf, indent } from "./text.ts";

export function flowLines(counts: FlowCount[], isVerbose: boolean): string[] {
  const lines = counts.map(
    ({ to, went, flows, unanswered }) =>
      `${count(flows, "flow")} to ${to} went to ${to.startsWith(`${went}/`) ? "no other address" : went}, ${unanswered} never answered`,
  );
  return lines.length === 0 ? [] : ["Recent flows, from conntrack:", ...indent(firstOf(lines, isVerbose)), ""];
}
