// For each port, the rules that want it, in the order in which a packet meets them.

import { describeForward, overlap } from "../cni/ports.ts";
import { type DnatPath, dnatPathsOf, portKey, type RuleGroup, type Table } from "../firewall/rules.ts";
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
    const byPort = Map.groupBy(dnatPathsOf(table.groups), ({ forward }) => portKey(forward.protocol, forward.hostPort));
    return [...byPort].map(([port, paths]) => {
      const contenders: Contender[] = [];
      for (const path of paths) {
        const judgement = judgementOf.get(path.group);
        if (judgement && !gone.has(path.rule.text))
          contenders.push({ ...path, judgement, beatenBy: contenders.find((first) => competes(first, path)) });
      }
      return { table, port, contenders };
    });
  });
}

/** Jumps with different conditions are taken to be meant for different packets. */
function competes(a: DnatPath, b: DnatPath): boolean {
  const [mine, theirs] = [a.jump?.conditions, b.jump?.conditions];
  return overlap(a.forward, b.forward) && (!mine || !theirs || mine === theirs);
}

export const isLiveContender = ({ judgement, forward }: Contender): boolean =>
  judgement.verdict === "live" && !judgement.outdated.includes(forward.address);

/** The same in every survey that has this rule. */
export const contenderKey = ({ judgement, forward }: Contender): string =>
  `${judgement.owner.id} ${describeForward(forward)}`;
