// For each host port, the DNAT rules that match it, in the order in which a packet meets them.

import { describeForward, type Forward, overlap } from "../cni/ports.ts";
import { distinctBy } from "../host/collections.ts";
import { type DnatPath, dnatPathsOf, hasPosition, portKey, type RuleGroup, type Table } from "../writers/rules.ts";
import type { Judgement } from "./judge.ts";
import type { Survey } from "./survey.ts";

export interface PortRule extends DnatPath {
  judgement: Judgement;
  /** The earlier rule that takes this one's packets. */
  beatenBy?: PortRule;
}

export interface PortRules {
  table: Table;
  port: string;
  rules: PortRule[];
}

/** `gone` has the text of rules that were removed after the survey. */
export function portRulesOf({ facts, judgements }: Survey, gone = new Set<string>()): PortRules[] {
  const judgementOf = new Map<RuleGroup, Judgement>(
    judgements.flatMap((judgement) => judgement.owner.groups.map((group) => [group, judgement] as const)),
  );
  return facts.evidence.rules.tables.flatMap((table) => {
    return [...pathsByPort(table, gone)].map(([port, paths]) => {
      const rules: PortRule[] = [];
      for (const path of paths) {
        const judgement = judgementOf.get(path.group);
        if (judgement) rules.push({ ...path, judgement, beatenBy: rules.find((first) => competes(first, path)) });
      }
      return { table, port, rules };
    });
  });
}

/** The table's DNAT paths, by port. A rule and the copy of it that a reorder inserted count as one. */
export function pathsByPort({ groups }: Table, gone: Set<string>): Map<string, DnatPath[]> {
  const remaining = groups.filter(({ rules }) => rules.some(({ text }) => !gone.has(text)));
  const paths = distinctBy(
    dnatPathsOf(remaining).filter(({ rule }) => !gone.has(rule.text)),
    ({ rule, forward }) => `${forward.hostPort} ${rule.text}`,
  );
  return Map.groupBy(paths, ({ forward }) => portKey(forward.protocol, forward.hostPort));
}

/** All earlier rules that would take a packet away from `loser`, except its owner's rules to the same address. */
export function blockersOf(loser: PortRule, { rules }: PortRules): PortRule[] {
  const sameTarget: PortRule[] = [];
  const blockers: PortRule[] = [];
  for (const first of rules.slice(0, rules.indexOf(loser)).filter((each) => competes(each, loser))) {
    if (first.judgement === loser.judgement && first.forward.address === loser.forward.address) sameTarget.push(first);
    else if (!sameTarget.some((earlier) => covers(earlier, contested(first, loser)))) blockers.push(first);
  }
  return blockers;
}

/** The blocker's forward, narrowed to the packets that the loser's rule matches too. */
export const contested = (blocker: DnatPath, loser: DnatPath): Forward => ({
  ...blocker.forward,
  hostIP: blocker.forward.hostIP ?? loser.forward.hostIP,
});

/** Whether this rule takes every packet of the given forward. Both must be for the same port. */
export const covers = ({ forward }: DnatPath, { hostIP }: Forward): boolean =>
  !forward.hostIP || forward.hostIP === hostIP;

/**
 * Whether two rules can match the same packet. Jumps with different conditions are assumed to match different packets.
 */
export function competes(a: DnatPath, b: DnatPath): boolean {
  const conditionsA = a.jump?.conditions;
  const conditionsB = b.jump?.conditions;
  return overlap(a.forward, b.forward) && (!conditionsA || !conditionsB || conditionsA === conditionsB);
}

export const isLiveRule = ({ judgement, forward }: PortRule): boolean =>
  judgement.verdict === "live" && !judgement.outdated.includes(forward.address);

/** A key that identifies this rule across surveys. */
export const portRuleKey = ({ judgement, forward }: PortRule): string =>
  `${judgement.owner.id} ${describeForward(forward)}`;

/** A dead owner's ports that no other pod can get, because each is the key of an element of an nftables map. */
export const withheldPorts = ({ owner, verdict }: Judgement): Forward[] =>
  verdict === "stale" ? dnatPathsOf(owner.groups).flatMap((path) => (hasPosition(path) ? [] : path.forward)) : [];
