// Prints the rules that claim a port, in order, and says which of them gets its packets.

import { describePod } from "../../cni/names.ts";
import { describeForward } from "../../cni/ports.ts";
import { shortId } from "../../host/text.ts";
import type { PortClaim } from "../../snapshot/paste/claims.ts";
import type { TracedRequest } from "../../snapshot/traces.ts";
import { handleOf } from "../../verdict/owners.ts";
import type { PortRule, PortRules } from "../../verdict/port-rules.ts";
import { describeTable, writerShown } from "../../writers/rules.ts";
import { indent, type Line, table } from "./layout.ts";

/** Whether this rule gets the packets for its port. */
function outcomeOfRule(
  { beatenBy, forward, jump }: PortRule,
  paths: TracedRequest[],
): "wins" | "wins in part" | "may win" | "loses" {
  // A rule that is first among its writer's rules still loses if no packet reaches it.
  const ownPaths = paths
    .filter(({ request }) => request.target?.forward === forward && !request.serviceAddress)
    .map(({ path }) => path);
  const missed = ownPaths.filter(
    ({ outcome, result }) => outcome === "taken" || outcome === "unmapped" || (outcome === "dropped" && !result.dnat),
  );
  if (!beatenBy && missed.length > 0) return missed.length === ownPaths.length ? "loses" : "wins in part";
  if (!beatenBy && ownPaths.some(({ isContested }) => isContested)) return "may win";
  if (!beatenBy) return "wins";
  // An earlier rule that is limited to one host address, or has conditions, leaves the other packets to this one.
  return (beatenBy.forward.hostIP && !forward.hostIP) || (beatenBy.jump?.conditions && !jump?.conditions)
    ? "wins in part"
    : "loses";
}

export function portRuleLines(
  { table: where, port, rules }: PortRules,
  paths: TracedRequest[],
  isVerbose: boolean,
): Line[] {
  const rows = rules.map((portRule, index) => {
    const { judgement, forward, jump, rule } = portRule;
    const { owner } = judgement;
    const verdict = judgement.outdated.includes(forward.address) ? "replaced" : judgement.verdict;
    const place = [isVerbose ? rule.chain : [], jump?.conditions ? `if ${jump.conditions}` : []].flat();
    return [
      `${index + 1}.`,
      outcomeOfRule(portRule, paths),
      describeForward(forward),
      owner.pod ? describePod(owner.pod) : "",
      handleOf(owner),
      verdict,
      ...place,
    ];
  });
  return [
    `${port} in ${describeTable(where)}:`,
    ...indent([
      ...where.missingSharedRules.map((rule) => `broken: ${rule}`),
      table(rows),
      ...where.foreign.map((text) => `not ${where.writer}'s, and may match first: ${text}`),
    ]),
    "",
  ];
}

export function portRulesJson(
  { table: { writer, backend, family, missingSharedRules, foreign }, port, rules }: PortRules,
  paths: TracedRequest[],
) {
  const listed = rules.map((portRule) => {
    const { judgement, forward, rule, jump } = portRule;
    const { id, network, pod } = judgement.owner;
    const outcome = outcomeOfRule(portRule, paths);
    return {
      wins: outcome === "may win" ? null : outcome !== "loses",
      id,
      network,
      pod,
      verdict: judgement.verdict,
      forward,
      jump: jump?.text,
      rule: rule.text,
    };
  });
  return { port, writer: writerShown(writer), backend, family, rules: listed, gaps: missingSharedRules, foreign };
}

/** The rules for a port in pasted text that is not whole. */
export function claimLines(port: string, claims: PortClaim[]): Line[] {
  const isOrdered = claims.every((claim) => claim.isOrdered);
  const rows = claims.map(({ chain, id, to }, index) => [
    isOrdered ? `${index + 1}.` : "",
    chain ?? "",
    id ? shortId(id) : "",
    to ?? "",
  ]);
  const order = isOrdered ? "in order" : "in an order that the text does not show";
  return claims.length > 0 ? [`Pasted rules that claim ${port}, ${order}:`, ...indent([table(rows)]), ""] : [];
}
