// For each port, the rules that want it, in the order in which a packet meets them.

import { describeForward, type Forward, overlap } from "../cni/ports.ts";
import { distinctBy } from "../host/collections.ts";
import { type DnatPath, dnatPathsOf, portKey, type RuleGroup, type Table } from "../writers/rules.ts";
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
  /** In the order in which a packet meets them. */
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

/** A rule that has gone ahead as a copy counts once. */
export function pathsByPort({ groups }: Table, gone: Set<string>): Map<string, DnatPath[]> {
  const left = groups.filter(({ rules }) => rules.some(({ text }) => !gone.has(text)));
  const paths = distinctBy(
    dnatPathsOf(left).filter(({ rule }) => !gone.has(rule.text)),
    ({ rule, forward }) => `${forward.hostPort} ${rule.text}`,
  );
  return Map.groupBy(paths, ({ forward }) => portKey(forward.protocol, forward.hostPort));
}

/** All earlier rules that would take a packet of this one's to another address. */
export function blockersOf(loser: PortRule, { rules }: PortRules): PortRule[] {
  const own: PortRule[] = [];
  const blockers: PortRule[] = [];
  for (const first of rules.slice(0, rules.indexOf(loser)).filter((each) => competes(each, loser))) {
    if (first.judgement === loser.judgement && first.forward.address === loser.forward.address) own.push(first);
    else if (!own.some((earlier) => covers(earlier, contested(first, loser)))) blockers.push(first);
  }
  return blockers;
}

/** The blocker's rule, narrowed to the packets that the loser wants too. */
export const contested = (blocker: DnatPath, loser: DnatPath): Forward => ({
  ...blocker.forward,
  hostIP: blocker.forward.hostIP ?? loser.forward.hostIP,
});

/** For two on one port: whether this rule takes every packet of the other. */
export const covers = ({ forward }: DnatPath, { hostIP }: Forward): boolean =>
  !forward.hostIP || forward.hostIP === hostIP;

/** Jumps with different conditions are taken to be meant for different packets. */
export function competes(a: DnatPath, b: DnatPath): boolean {
  const mine = a.jump?.conditions;
  const theirs = b.jump?.conditions;
  return overlap(a.forward, b.forward) && (!mine || !theirs || mine === theirs);
}

export const isLiveRule = ({ judgement, forward }: PortRule): boolean =>
  judgement.verdict === "live" && !judgement.outdated.includes(forward.address);

/** The same in every survey that has this rule. */
export const portRuleKey = ({ judgement, forward }: PortRule): string =>
  `${judgement.owner.id} ${describeForward(forward)}`;
