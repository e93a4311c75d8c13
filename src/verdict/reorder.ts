// The writes that put a live pod's rule ahead of a blocker's. Each must let the writer's removal of either pod succeed at the
// same moment. In iptables that deletes by text, so the blocker's rule moves to the end. In nftables it deletes by handle,
// which a move would change, so a copy of the live pod's rule goes ahead.

import { describePorts, type Forward } from "../cni/ports.ts";
import { distinct, distinctBy, indexBy } from "../host/collections.ts";
import { abridge } from "../host/text.ts";
import { copyAhead } from "../writers/placement.ts";
import {
  type DnatPath,
  type PlacedRule,
  type Rule,
  type Table,
  type TableRules,
  tableRefOf,
} from "../writers/rules.ts";
import { mayOvertake, type Overtake, overtakesIn } from "./overtaking.ts";
import { nameOf } from "./owners.ts";
import { competes, contested, covers, pathsByPort, portRulesOf } from "./port-rules.ts";
import type { Reason, Testimony } from "./reason.ts";
import { type Subject, subjectOf } from "./removal.ts";
import type { Survey } from "./survey.ts";

/** How one owner's rules go behind those of live pods, and why. It is all that the journal needs to reverse it. */
export interface Reorder extends Subject, Reason<string> {
  kind: "reorder";
  evidence: Testimony<string>[];
  addresses: string[];
  /** Those of its own that lose their packets. */
  forwards: Forward[];
  /** The pods that get them. */
  ahead: Subject[];
  moves: TableRules[];
}

/** What `undo` and a hold know it by: its container, else its address. */
export const handleOfReorder = ({ id, addresses }: Pick<Reorder, "id" | "addresses">): string | undefined =>
  id ?? addresses[0];

/** `gone` has the text of rules that were removed after the survey. */
export function planReorders(survey: Survey, gone: Set<string>, isWanted: (pass: Overtake) => boolean): Reorder[] {
  const portRules = portRulesOf(survey, gone);
  const wanted = overtakesIn(portRules, survey.facts).filter(isWanted);
  if (wanted.length === 0) return [];

  const portRuleAt = indexBy(
    portRules.flatMap(({ rules }) => rules),
    ({ rule }) => [rule],
  );
  const isEntitled = (later: DnatPath, first: DnatPath) => {
    const [live] = portRuleAt(later.rule);
    const [blocker] = portRuleAt(first.rule);
    return live !== undefined && blocker !== undefined && mayOvertake(live, blocker, survey.facts);
  };
  const moves = [...Map.groupBy(wanted, ({ table }) => table)].flatMap(([table, passes]) =>
    table.backend === "nftables"
      ? passes.map((pass) => ({ ...pass, rules: [copyAhead(pass.live, pass.blocker)] }))
      : movesToEnd(passes, [...pathsByPort(table, gone).values()], isEntitled),
  );
  return [...Map.groupBy(moves, ({ blocker }) => blocker.judgement)].map(([{ owner, ...judgement }, own]) => {
    const forwards = own.map(({ blocker, live }) => contested(blocker, live));
    const ahead = distinct(own.map(({ live }) => live.judgement.owner));
    const why =
      judgement.verdict === "live"
        ? "its rules lead to an address that it has given up"
        : `it is ${judgement.verdict}: ${judgement.reason}`;
    return {
      kind: "reorder",
      ...subjectOf(owner),
      code: judgement.verdict === "live" ? "added-again" : judgement.code,
      reason: `it yields ${describePorts(forwards)} to ${abridge(ahead.map(nameOf), 4, ", ")}, since ${why}`,
      evidence: judgement.testimony,
      addresses: distinct(forwards.map(({ address }) => address)),
      forwards,
      ahead: ahead.map(subjectOf),
      moves: [...Map.groupBy(own, ({ table }) => table)].map(([table, inTable]) => rulesIn(table, inTable)),
    };
  });
}

interface Move extends Overtake {
  rules: PlacedRule[];
}

function rulesIn(table: Table, moves: Move[]): TableRules {
  const moved = moves.flatMap(({ rules }) => rules);
  return { ...tableRefOf(table), rules: distinctBy(moved, ({ text }) => text) };
}

/** The rule whose place decides between two paths: the jump, or within one chain the DNAT itself. */
const deciding = (path: DnatPath, rival: DnatPath): Rule =>
  (path.rule.chain !== rival.rule.chain && path.jump) || path.rule;

/**
 * A jump serves several ports, and must lose none of them to a rule that may not pass it. So such a rule moves to the end
 * with it. A pass whose live pod would thus move too cannot be made.
 */
function movesToEnd(
  passes: Overtake[],
  ports: DnatPath[][],
  isEntitled: (later: DnatPath, first: DnatPath) => boolean,
): Move[] {
  const pathsThrough = indexBy(
    ports.flatMap((paths) => paths.map((path, index) => ({ path, behind: () => paths.slice(index + 1) }))),
    ({ path }) => [path.jump, path.rule],
  );
  const yielding = new Set(passes.map(({ blocker, live }) => deciding(blocker, live)));
  const moving = new Set(yielding);
  for (const rule of moving) {
    for (const { path, behind } of pathsThrough(rule)) {
      const beaten = behind().filter((later) => deciding(path, later) === rule && competes(path, later));
      // Behind one jump, only the first rule for a packet could take it.
      const isHidden = (later: DnatPath, index: number) =>
        later.group !== path.group &&
        beaten.slice(0, index).some((first) => first.group === later.group && covers(first, later.forward));
      for (const [index, later] of beaten.entries())
        if (!isEntitled(later, path) && !isHidden(later, index)) moving.add(deciding(later, path));
    }
  }
  const possible = passes.filter(({ blocker, live }) => !moving.has(deciding(live, blocker)));
  if (possible.length < passes.length) return movesToEnd(possible, ports, isEntitled);

  const placed = ({ chain, text, position }: Rule, before?: string) => ({ chain, text, position, before });
  const followers = [...moving.difference(yielding)].map((rule) => placed(rule));
  return passes.map((pass, index) => {
    const own = placed(deciding(pass.blocker, pass.live), deciding(pass.live, pass.blocker).text);
    return { ...pass, rules: [own, ...(index === 0 ? followers : [])] };
  });
}
