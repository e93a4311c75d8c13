// Plans reorders, which put a live pod's rule ahead of a rule that blocks its port. A reorder needs less proof than a
// removal. No runtime gives one port to two containers, so a later ADD shows that the earlier container is done with
// the port. And if that is wrong, the earlier container's rules still exist.
//
// The writer must be able to delete either pod's rules at the same moment. In iptables it deletes by text, so the
// blocker's rule moves to the end. In nftables it deletes by handle, which a move would change, so a copy of the live
// pod's rule is inserted ahead of the blocker's.

import { familyOf } from "../cni/address.ts";
import { describePorts, type Forward } from "../cni/ports.ts";
import { isFromFuture, uptimeAt } from "../host/boot-stamp.ts";
import { distinct, distinctBy, indexBy } from "../host/collections.ts";
import { errorOf } from "../host/failure.ts";
import { abridge } from "../host/text.ts";
import { copyAhead } from "../writers/placement.ts";
import {
  type DnatPath,
  hasPosition,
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

/** A live pod's rule, and one earlier rule that it should go ahead of. */
export interface Overtake {
  table: Table;
  live: PortRule;
  blocker: PortRule;
}

/**
 * How one owner's rules are moved behind those of live pods, and why. The journal stores all of this, which is enough
 * to reverse it.
 */
export interface Reorder extends Subject, Reason<string> {
  kind: "reorder";
  evidence: Testimony<string>[];
  addresses: string[];
  /** The owner's forwards that lose their packets. */
  forwards: Forward[];
  /** The pods that get those packets. */
  ahead: Subject[];
  moves: TableRules[];
}

interface Move extends Overtake {
  rules: PlacedRule[];
}

/** The name by which `undo` and holds refer to a reorder: its container ID, else its address. */
export const handleOfReorder = ({ id, addresses }: Pick<Reorder, "id" | "addresses">): string | undefined =>
  id ?? addresses[0];

/** `gone` has the text of rules that were removed after the survey. */
export function planReorders(survey: Survey, gone: Set<string>, isWanted: (overtake: Overtake) => boolean): Reorder[] {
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
  const moves = [...Map.groupBy(wanted, ({ table }) => table)].flatMap(([table, overtakes]) =>
    table.backend === "nftables"
      ? overtakes.map((overtake) => ({ ...overtake, rules: [copyAhead(overtake.live, overtake.blocker)] }))
      : movesToEnd(overtakes, [...pathsByPort(table, gone).values()], isEntitled),
  );
  return [...Map.groupBy(moves, ({ blocker }) => blocker.judgement)].map(([{ owner, ...judgement }, ownMoves]) => {
    const forwards = ownMoves.map(({ blocker, live }) => contested(blocker, live));
    const ahead = distinct(ownMoves.map(({ live }) => live.judgement.owner));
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
      moves: [...Map.groupBy(ownMoves, ({ table }) => table)].map(([table, inTable]) => rulesIn(table, inTable)),
    };
  });
}

export function mayOvertake(live: PortRule, blocker: PortRule, facts: Facts): boolean {
  const { owner, verdict, obstacle } = blocker.judgement;
  const { ledger, links, processes, namespaces } = facts.evidence;
  // If one of these sources failed, live owners look unsure too, and any owner may be held.
  const isBlind = [ledger, links, processes, namespaces].some(errorOf);
  if (isBlind || owner.held || obstacle || !isServing(live) || !hasPosition(blocker)) return false;
  if (verdict === "live") {
    // A live container's rule is overtaken only if it leads to an address that the container no longer has. If that
    // address may still be in use, only the container's own rule may overtake it.
    const isGivenUp = blocker.judgement.uses.some((use) => use.address === blocker.forward.address && isLost(use));
    return !isLiveRule(blocker) || (!isServing(blocker) && (isGivenUp || blocker.judgement === live.judgement));
  }
  return verdict === "stale" || !mayBeStarting(owner, live.judgement.owner, facts);
}

function overtakesIn(portRules: PortRules[], facts: Facts): Overtake[] {
  return portRules.flatMap((onPort) =>
    onPort.rules.flatMap((live) => {
      const blockers = live.beatenBy && isServing(live) ? blockersOf(live, onPort) : [];
      const immovable = blockers.filter((blocker) => !mayOvertake(live, blocker, facts));
      if (immovable.some((blocker) => covers(blocker, live.forward))) return [];
      const lastImmovable = immovable.at(-1);
      const passable = lastImmovable ? blockers.slice(blockers.indexOf(lastImmovable) + 1) : blockers;
      return passable.map((blocker) => ({ table: onPort.table, live, blocker }));
    }),
  );
}

/** Whether the rule's owner is live, and the rule leads to an address that the owner has now. */
function isServing(portRule: PortRule): boolean {
  const { judgement, forward } = portRule;
  const uses = judgement.uses.filter(({ address }) => familyOf(address) === familyOf(forward.address));
  // A virtual machine or gVisor sandbox has its address on no interface. If the owner has only one address of this
  // family and has not lost it, that address is the current one.
  const isCurrent = uses.some(
    (use) => use.address === forward.address && (use.state === "served" || (uses.length === 1 && !isLost(use))),
  );
  return isLiveRule(portRule) && (isCurrent || isAttachedAt(forward.address, judgement.interfaces));
}

/**
 * Whether `owner` was added after `rival`, and under `graceSeconds` ago. A pod has no process between its ADD and its
 * start, so it is unsure then, but as the later pod it keeps the port.
 */
function mayBeStarting(owner: Owner, rival: Owner, facts: Facts): boolean {
  const lastAdd = ({ id, records, leases, cached }: Owner) =>
    Math.max(
      ...records.map((record) => addedAtOf(record, facts)),
      ...[...leases, ...cached, ...facts.savedPortsOf(id)]
        .filter(({ writtenMs }) => !isFromFuture(writtenMs, facts.now))
        .map(({ writtenMs }) => uptimeAt(writtenMs, facts.now)),
    );
  // Use the rival's first ADD, because adding a second interface does not make it the later pod.
  const recorded = rival.records.filter((record) => record.origin === "add" && facts.isActive(record));
  const rivalsAdd = Math.min(lastAdd(rival), ...recorded.map(({ uptime }) => uptime));
  return lastAdd(owner) > Math.max(rivalsAdd, facts.now.uptime - facts.evidence.graceSeconds);
}

function rulesIn(table: Table, moves: Move[]): TableRules {
  const moved = moves.flatMap(({ rules }) => rules);
  return { ...tableRefOf(table), rules: distinctBy(moved, ({ text }) => text) };
}

/** The rule of `path` whose position decides between the two paths: its jump, or its DNAT if both are in one chain. */
const decidingRule = (path: DnatPath, rival: DnatPath): Rule =>
  (path.rule.chain !== rival.rule.chain && path.jump) || path.rule;

/**
 * The moves for an iptables table. A jump serves several ports, and moving it must not give any of them to a rule that
 * is not entitled to overtake it. So such a rule moves to the end too. An overtake is dropped if that would also move
 * its live pod's rule.
 */
function movesToEnd(
  overtakes: Overtake[],
  ports: DnatPath[][],
  isEntitled: (later: DnatPath, first: DnatPath) => boolean,
): Move[] {
  const pathsThrough = indexBy(
    ports.flatMap((paths) => paths.map((path, index) => ({ path, behind: () => paths.slice(index + 1) }))),
    ({ path }) => [path.jump, path.rule],
  );
  const yielding = new Set(overtakes.map(({ blocker, live }) => decidingRule(blocker, live)));
  const moving = new Set(yielding);
  for (const rule of moving) {
    for (const { path, behind } of pathsThrough(rule)) {
      const beaten = behind().filter((later) => decidingRule(path, later) === rule && competes(path, later));
      // Of the rules behind one jump, only the first that matches a packet could take it.
      const isHidden = (later: DnatPath, index: number) =>
        later.group !== path.group &&
        beaten.slice(0, index).some((first) => first.group === later.group && covers(first, later.forward));
      for (const [index, later] of beaten.entries())
        if (!isEntitled(later, path) && !isHidden(later, index)) moving.add(decidingRule(later, path));
    }
  }
  const possible = overtakes.filter(({ blocker, live }) => !moving.has(decidingRule(live, blocker)));
  if (possible.length < overtakes.length) return movesToEnd(possible, ports, isEntitled);

  const placed = ({ chain, text, position }: Rule, before?: string) => ({ chain, text, position, before });
  const followers = [...moving.difference(yielding)].map((rule) => placed(rule));
  return overtakes.map((overtake, index) => {
    const blockersRule = placed(
      decidingRule(overtake.blocker, overtake.live),
      decidingRule(overtake.live, overtake.blocker).text,
    );
    return { ...overtake, rules: [blockersRule, ...(index === 0 ? followers : [])] };
  });
}
