// For each port, the rules that want it, in the order in which a packet meets them.

import { describeForward, type Forward, overlap } from "../cni/ports.ts";
import { distinctBy } from "../host/collections.ts";
import { type DnatPath, dnatPathsOf, portKey, type RuleGroup, type Table } from "../writers/rules.ts";
import type { Survey } from "./inquiry.ts";
import type { Judgement } from "./judge.ts";

export interface Contender extends DnatPath {
  judgement: Judgement;
  /** The earlier rule that takes this one's packets. */
  beatenBy?: Contender;
}

export interface Contest {
  table: Table;
  port: string;
  /** In the order in which a packet meets them. */
  contenders: Contender[];
}

/** `gone` has the text of rules that were removed after the survey. */
export function contestsOf({ facts, judgements }: Survey, gone = new Set<string>()): Contest[] {
  const judgementOf = new Map<RuleGroup, Judgement>(
    judgements.flatMap((judgement) => judgement.owner.groups.map((group) => [group, judgement] as const)),
  );
  return facts.evidence.rules.tables.flatMap((table) => {
    return [...pathsByPort(table, gone)].map(([port, paths]) => {
      const contenders: Contender[] = [];
      for (const path of paths) {
        const judgement = judgementOf.get(path.group);
        if (judgement)
          contenders.push({ ...path, judgement, beatenBy: contenders.find((first) => competes(first, path)) });
      }
      return { table, port, contenders };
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
export function blockersOf(loser: Contender, { contenders }: Contest): Contender[] {
  const own: Contender[] = [];
  const blockers: Contender[] = [];
  for (const first of contenders.slice(0, contenders.indexOf(loser)).filter((each) => competes(each, loser))) {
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

export const isLiveContender = ({ judgement, forward }: Contender): boolean =>
  judgement.verdict === "live" && !judgement.outdated.includes(forward.address);

/** The same in every survey that has this rule. */
export const contenderKey = ({ judgement, forward }: Contender): string =>
  `${judgement.owner.id} ${describeForward(forward)}`;
