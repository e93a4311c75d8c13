// Which live pod's rule may go ahead of which other. Order needs less proof than removal: no runtime gives one port to
// two containers, so a later ADD is its word that the earlier one is done with it. If that is wrong, the rules still stand.

import { familyOf } from "../cni/address.ts";
import { describePorts, type Forward } from "../cni/ports.ts";
import { isFromFuture, uptimeAt } from "../host/boot-stamp.ts";
import { distinct, distinctBy, indexBy } from "../host/collections.ts";
import { errorOf } from "../host/failure.ts";
import { abridge } from "../host/text.ts";
import { copyAhead } from "../writers/placement.ts";
import {
  type DnatPath,
  hasPlace,
  type PlacedRule,
  type Rule,
  type Table,
  type TableRules,
  tableRefOf,
} from "../writers/rules.ts";
import { isLost } from "./address-use.ts";
import type { Facts } from "./facts.ts";
import { isAttachedAt } from "./interfaces.ts";
import { nameOf, type Owner } from "./owners.ts";
import {
  blockersOf,
  competes,
  contested,
  covers,
  isLiveRule,
  type PortRule,
  type PortRules,
  pathsByPort,
  portRulesOf,
} from "./port-rules.ts";
import type { Reason, Testimony } from "./reason.ts";
import { type Subject, subjectOf } from "./removal.ts";
import type { Survey } from "./survey.ts";
import { addedAtOf } from "./witnesses/runtime.ts";

export interface Overtake {
  table: Table;
  live: PortRule;
  blocker: PortRule;
}

function overtakesIn(portRules: PortRules[], facts: Facts): Overtake[] {
  return portRules.flatMap((onPort) =>
    onPort.rules.flatMap((live) => {
      const blockers = live.beatenBy && isServing(live) ? blockersOf(live, onPort) : [];
      const firm = blockers.filter((blocker) => !mayOvertake(live, blocker, facts));
      if (firm.some((blocker) => covers(blocker, live.forward))) return [];
      const lastFirm = firm.at(-1);
      const passable = lastFirm ? blockers.slice(blockers.indexOf(lastFirm) + 1) : blockers;
      return passable.map((blocker) => ({ table: onPort.table, live, blocker }));
    }),
  );
}

export function mayOvertake(live: PortRule, blocker: PortRule, facts: Facts): boolean {
  const { owner, verdict, obstacle } = blocker.judgement;
  const { ledger, links, processes, namespaces } = facts.evidence;
  // Then every owner is unsure, the live ones too, and any may be held.
  const isBlind = [ledger, links, processes, namespaces].some(errorOf);
  if (isBlind || owner.held || obstacle || !isServing(live) || !hasPlace(blocker)) return false;
  if (verdict === "live") {
    // A live container yields only an address that it has given up. If that may still be in use, then only to itself.
    const isGivenUp = blocker.judgement.uses.some((use) => use.address === blocker.forward.address && isLost(use));
    return !isLiveRule(blocker) || (!isServing(blocker) && (isGivenUp || blocker.judgement === live.judgement));
  }
  return verdict === "stale" || !mayBeStarting(owner, live.judgement.owner, facts);
}

/** Its owner is live, and the rule leads to an address that it has now. */
function isServing(portRule: PortRule): boolean {
  const { judgement, forward } = portRule;
  const uses = judgement.uses.filter(({ address }) => familyOf(address) === familyOf(forward.address));
  // A guest shows no address, but if it has only one, that is the one.
  const isCurrent = uses.some(
    (use) => use.address === forward.address && (use.state === "served" || (uses.length === 1 && !isLost(use))),
  );
  return isLiveRule(portRule) && (isCurrent || isAttachedAt(forward.address, judgement.interfaces));
}

/** A pod has no process between its ADD and its start, and so is unsure. If it is the later one, the port is its own. */
function mayBeStarting(owner: Owner, rival: Owner, facts: Facts): boolean {
  const lastAdd = ({ id, records, leases, cached }: Owner) =>
    Math.max(
      ...records.map((record) => addedAtOf(record, facts)),
      ...[...leases, ...cached, ...facts.savedPortsOf(id)]
        .filter(({ writtenMs }) => !isFromFuture(writtenMs, facts.now))
        .map(({ writtenMs }) => uptimeAt(writtenMs, facts.now)),
    );
  // The ADD of a second interface does not make the rival the later pod.
  const recorded = rival.records.filter((record) => record.origin === "add" && facts.isActive(record));
  const rivalsAdd = Math.min(lastAdd(rival), ...recorded.map(({ uptime }) => uptime));
  return lastAdd(owner) > Math.max(rivalsAdd, facts.now.uptime - facts.evidence.graceSeconds);
}

// The writes that put a live pod's rule ahead of a blocker's. Each must let the writer's removal of either pod succeed at the
// same moment. In iptables that deletes by text, so the blocker's rule moves to the end. In nftables it deletes by handle,
// which a move would change, so a copy of the live pod's rule goes ahead.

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
