import type { DatedLease, RemovedFile } from "../cni/attachment.ts";
import { hasStickyFlows } from "../cni/ports.ts";
import { distinctBy, indexBy } from "../host/collections.ts";
import { nextSurvivors } from "../writers/placement.ts";
import {
  describeTable,
  type NetworkJump,
  type Rule,
  type RuleGroup,
  type Table,
  type TableRules,
  tableRefOf,
} from "../writers/rules.ts";
import { isInUse } from "./address-use.ts";
import { unread } from "./evidence.ts";
import type { Facts } from "./facts.ts";
import type { Judgement } from "./judge.ts";
import { isWithin } from "./obstacles.ts";
import type { Owner } from "./owners.ts";
import { because } from "./reason.ts";
import { EMPTY_REMOVAL, type Removal, subjectOf, textsIn } from "./removal.ts";
import type { Survey } from "./survey.ts";
import { servesAnother, sharedRuleOf, usersOf } from "./targets.ts";

/**
 * `collectsAll` tells for a network whether ipMasq rules and leases go too. `withOrphans` adds the jumps of containers
 * of which nothing else is left.
 */
export function plan(
  { judgements, facts }: Survey,
  collectsAll: (network?: string) => boolean,
  withOrphans = false,
): Removal[] {
  const removals = judgements
    .filter(({ owner, verdict, outdated }) => !owner.held && (verdict === "stale" || outdated.length > 0))
    // On the owner's own DEL the plugins before us are about to release the rest, in their own order.
    .map((judgement) => removalOf(judgement, !judgement.del && collectsAll(judgement.owner.network), facts))
    .filter((removal) => !mayRacePortmap(removal));
  return finish(removals, facts, withOrphans);
}

/**
 * A DEL that gives up on our sweep goes on to the port plugin, whose DEL fails if a second look then puts the rules back. So we
 * leave them to that, unless there are flows to move.
 */
const mayRacePortmap = ({ isPortmapsJob, delegated, forwards }: Removal) =>
  isPortmapsJob && delegated && !forwards.some(hasStickyFlows);

/** All that is understood of owners that an operator has judged dead. */
export function planForced({ judgements, facts }: Survey, collectAll: boolean): Removal[] {
  const removals = judgements.map((judgement) => ({
    ...removalOf({ ...judgement, verdict: "stale" }, collectAll, facts, true),
    ...because("forced", `forced by an operator; the verdict was ${judgement.verdict}`),
    cause: "forced" as const,
  }));
  return finish(removals, facts, false);
}

/** The addresses whose rules should go. */
export const deadAddresses = ({ owner, verdict, outdated }: Judgement): string[] =>
  verdict === "stale" ? owner.addresses : outdated;

/** While a namespace of the owner's has the address, the main plugin's DEL will delete these rules, and fail without them. */
function awaitsMainPlugin({ purpose, rules }: RuleGroup, judgement: Judgement): boolean {
  if (purpose !== "masquerade") return false;
  const held = judgement.uses.filter((use) => use.state === "released" || isInUse(use)).map(({ address }) => address);
  return rules.some(({ address = "" }) => held.includes(address) && deadAddresses(judgement).includes(address));
}

export const hasDeadMasquerade = (judgement: Judgement): boolean =>
  judgement.owner.groups.some(
    (group) =>
      group.purpose === "masquerade" &&
      !awaitsMainPlugin(group, judgement) &&
      group.rules.some(({ address = "" }) => deadAddresses(judgement).includes(address)),
  );

/** While anything holds an address it answers ARP for it, and a new pod must not be given it. */
export function leakedLeases(judgement: Judgement, facts: Facts): DatedLease[] {
  const dead = deadAddresses(judgement);
  const isFree = (address: string) => judgement.uses.some((use) => use.address === address && use.state === "free");
  // The leases are read last, so one that is newer than the search is that of an ADD which the search did not see.
  return judgement.owner.leases.filter(
    (lease) => dead.includes(lease.address) && isFree(lease.address) && !isWithin(0, lease, facts),
  );
}

function mayServeAnother(group: RuleGroup, { id }: Owner, facts: Facts): boolean {
  const shared = sharedRuleOf(group);
  return shared !== undefined && servesAnother(shared, id, facts);
}

/** A writer's file goes with the rules that it would bring back. */
function filesOf({ id, network }: Owner, dead: string[], facts: Facts): RemovedFile[] | undefined {
  const files = facts
    .savedPortsOf(id)
    .filter((each) => each.network === network && each.addresses.some((address) => dead.includes(address)))
    .flatMap(({ file, writtenMs }) => (file ? { ...file, writtenMs } : []));
  return files.length > 0 ? files : undefined;
}

function removalOf(judgement: Judgement, collectAll: boolean, facts: Facts, isForced = false): Removal {
  const { owner, verdict, outdated, del } = judgement;
  const isWhole = verdict === "stale";
  const isOwnCall = facts.callsOf(owner.id).some(({ isDelegated }) => !isDelegated);
  const parts = owner.groups
    .filter(({ purpose }) => purpose === "hostport" || collectAll)
    .filter((group) => isForced || !(mayServeAnother(group, owner, facts) || awaitsMainPlugin(group, judgement)))
    .map((group) => ({
      group,
      rules: isWhole ? group.rules : rulesServing(group, outdated, isOwnCall),
    }));
  const partial = del
    ? because("own-del", `this call is the DEL of the interface at ${outdated.join(", ")}`)
    : because("added-again", `its container no longer has ${outdated.join(", ")}`);
  const { code, reason } = isWhole ? judgement : partial;
  return {
    kind: "remove",
    ...subjectOf(owner),
    cause: del ? "del" : isWhole ? "stale" : "replaced",
    code,
    reason,
    evidence: judgement.testimony,
    addresses: deadAddresses(judgement),
    forwards: parts.flatMap(({ rules }) => rules.flatMap(({ forward }) => forward ?? [])),
    tables: parts.flatMap(({ group, rules }) => takenFrom(group, rules, isWhole)),
    leases: collectAll ? leakedLeases(judgement, facts) : [],
    files: filesOf(owner, deadAddresses(judgement), facts),
    delegated: del?.isDelegated,
    isPortmapsJob: del?.isServedByPlugin && del.network === owner.network,
  };
}

/**
 * The rules that name these addresses. The marks and jumps that no other rule needs go too, but only in the container's
 * own call: at any other time the plugin may be adding a rule that needs them.
 */
function rulesServing({ rules }: RuleGroup, addresses: string[], isOwnCall: boolean): Rule[] {
  const isGoing = ({ address }: Rule) => address !== undefined && addresses.includes(address);
  if (!rules.some(isGoing)) return [];
  const staying = rules.filter((rule) => rule.address !== undefined && !isGoing(rule));
  if (staying.length === 0) return rules;
  const needed = new Set(staying.flatMap(({ ports }) => ports ?? []));
  return rules.filter((rule) => isGoing(rule) || (isOwnCall && rule.ports?.every((port) => !needed.has(port))));
}

function takenFrom(group: RuleGroup, rules: Rule[], isWhole: boolean): TableRules[] {
  const empties = (isWhole || rules.length > 0) && rules.length === group.rules.length && group.doubts.length === 0;
  const dropsChain = empties ? group.chain : undefined;
  if (rules.length === 0 && !dropsChain) return [];
  const removed = rules.map(({ chain, text, position, json }) => ({ chain, text, position, json }));
  const once = distinctBy(removed, ({ chain, position }) => `${chain} ${position}`);
  return [{ ...tableRefOf(group), rules: once, dropsChain, isShared: group.isShared }];
}

/** Adds the dead jumps, drops removals that take nothing, and notes each rule's place among those that stay. */
function finish(judged: Removal[], facts: Facts, withOrphans: boolean): Removal[] {
  const { removals: extended, orphans } = withDeadJumps(judged, facts);
  const removals = withOrphans ? [...extended, ...orphans] : extended;
  const taken = Map.groupBy(
    removals.flatMap((removal) => removal.tables),
    describeTable,
  );
  for (const table of facts.evidence.rules.tables) {
    const leaving = taken.get(describeTable(table))?.flatMap(({ rules }) => rules) ?? [];
    for (const [chain, texts] of Object.entries(table.shared)) {
      const rules = leaving.filter((rule) => rule.chain === chain);
      const survivors = nextSurvivors(texts, new Set(rules.map(({ text }) => text)));
      for (const rule of rules) rule.before = survivors[rule.position - 1];
    }
  }
  return removals.filter(({ tables, leases }) => tables.length + leases.length > 0);
}

// netavark writes a jump for each container into the chain that its network shares. It deletes that chain with the network's
// last container, and fails that one's stop or restart if a dead container's jump still leads there.

/** Adds each jump that nothing needs to the removal of a DNAT rule behind it. Any other that names its container goes by itself. */
function withDeadJumps(removals: Removal[], facts: Facts): { removals: Removal[]; orphans: Removal[] } {
  const extended = removals.map((removal) => ({ ...removal, tables: [...removal.tables] }));
  const removalsOf = indexBy(extended, (removal) => [...textsIn([removal])]);
  const orphans: Removal[] = [];
  for (const table of facts.evidence.rules.tables) {
    const removalOfGroup = (index: number) => removalsOf(table.groups[index]?.rules[0]?.text)[0];
    for (const jump of deadJumpsIn(table, facts, (index) => removalOfGroup(index) !== undefined)) {
      const { id, network, leadsTo, ...rule } = jump;
      const taken = { ...tableRefOf(table), rules: [rule] };
      const candidates = leadsTo.flatMap((index) => removalOfGroup(index) ?? []);
      const removal = candidates.find((each) => each.id === id) ?? candidates[0];
      if (removal) removal.tables.push(taken);
      else if (id) orphans.push({ ...EMPTY_REMOVAL, id, network, ...UNUSED_JUMP, tables: [taken] });
    }
  }
  return { removals: extended, orphans };
}

const UNUSED_JUMP = because("jump-unused", "no container needs its jump");

/** A jump is dead if its container is in no namespace, and whoever uses a DNAT rule behind it has a jump of their own. */
function deadJumpsIn(
  { groups, networkJumps = [] }: Table,
  facts: Facts,
  isGoing: (group: number) => boolean,
): NetworkJump[] {
  if (networkJumps.length === 0 || unread(facts.evidence, "ledger", "namespaces")) return [];
  const jumpsTo = indexBy(networkJumps, ({ leadsTo }) => leadsTo);
  function canDoWithout({ id }: NetworkJump, index: number): boolean {
    const rule = groups[index] && sharedRuleOf(groups[index]);
    const users = rule ? usersOf(rule, facts) : [];
    return users.length > 0 && users.every((user) => user !== id && jumpsTo(index).some((own) => own.id === user));
  }
  return networkJumps
    .filter(({ id }) => facts.claimsBy(id).length === 0 && !facts.isHeld(id))
    .filter((jump) => jump.leadsTo.every((index) => isGoing(index) || canDoWithout(jump, index)));
}
