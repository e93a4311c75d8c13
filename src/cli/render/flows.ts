import { count } from "../../host/text.ts";
import type { FlowCount } from "../../netfilter/conntrack.ts";
import { indent } from "./text.ts";

const SHOWN = 10;

export function flowLines(counts: FlowCount[], isVerbose: boolean): string[] {
  if (counts.length === 0) return [];
  const shown = isVerbose ? counts : counts.slice(0, SHOWN);
  const lines = shown.map(
    ({ to, went, flows, unanswered }) =>
      `${count(flows, "flow")} to ${to} went to ${to.startsWith(`${went}/`) ? "no other address" : went}, ${unanswered} never answered`,
  );
  const rest =
    shown.length < counts.length ? [`and ${counts.length - shown.length} more ways, which --verbose shows`] : [];
  return ["Recent flows, from conntrack:", ...indent([...lines, ...rest]), ""];
}
