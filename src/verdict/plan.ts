// Turns verdicts into removals: the rules, leases and files to take from each owner.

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
import { isLeaseRecent } from "./obstacles.ts";
import type { Owner } from "./owners.ts";
import { because } from "./reason.ts";
import { EMPTY_REMOVAL, type Removal, subjectOf, textsIn } from "./removal.ts";
import type { Survey } from "./survey.ts";
import { servesAnother, sharedRuleOf, usersOf } from "./targets.ts";

const UNUSED_JUMP = because("jump-unused", "no container needs its jump");

/**
 * `collectsAll` says whether a network's ipMasq rules and leases are removed too. `withOrphans` adds removals for
 * netavark jumps that are all that is left of their container.
 */
export function plan(
  { judgements, facts }: Survey,
  collectsAll: (network?: string) => boolean,
  withOrphans = false,
): Removal[] {
  const removals = judgements
    .filter(({ owner, verdict, outdated }) => !owner.held && (verdict === "stale" || outdated.length > 0))
    // During the owner's own DEL, the other plugins are about to release its ipMasq rules and leases themselves.
    .map((judgement) => removalOf(judgement, !judgement.del && collectsAll(judgement.owner.network), facts))
    .filter((removal) => !mayRacePortmap(removal));
  return completePlan(removals, facts, withOrphans);
}

/** The plan of `gc --force`, which treats every owner as stale. Rules that are not understood still stay. */
export function planForced({ judgements, facts }: Survey, collectAll: boolean): Removal[] {
  const removals = judgements.map((judgement) => ({
    ...removalOf({ ...judgement, verdict: "stale" }, collectAll, facts, true),
    ...because("forced", `forced by an operator; the verdict was ${judgement.verdict}`),
    cause: "forced" as const,
  }));
  return completePlan(removals, facts, false);
}

/** The addresses whose rules should be removed. */
export const deadAddresses = ({ owner, verdict, outdated }: Judgement): string[] =>
  verdict === "stale" ? owner.addresses : outdated;

export const hasDeadMasquerade = (judgement: Judgement): boolean =>
  judgement.owner.groups.some(
    (group) =>
      group.purpose === "masquerade" &&
      !awaitsMainPlugin(group, judgement) &&
      group.rules.some(({ address = "" }) => deadAddresses(judgement).includes(address)),
  );

/**
 * The leases that can be released. A lease stays while anything has its address, because that holder still answers ARP
 * for it, so a new pod must not get it.
 */
export function leakedLeases(judgement: Judgement, facts: Facts): DatedLease[] {
  const dead = deadAddresses(judgement);
  const isFree = (address: string) => judgement.uses.some((use) => use.address === address && use.state === "free");
  // The leases are read after the namespaces, so a lease written during the survey may belong to an ADD that the search
  // missed.
  return judgement.owner.leases.filter(
    (lease) => dead.includes(lease.address) && isFree(lease.address) && !isLeaseRecent(0, lease, facts),
  );
}

/**
 * Whether to leave a removal to portmap. A DEL that stops waiting for our sweep goes on to portmap, which fails if the
 * recheck then puts the rules back. Rules with flows are removed anyway, because their flows must be flushed.
 */
const mayRacePortmap = ({ isPortmapsJob, delegated, forwards }: Removal) =>
  isPortmapsJob && delegated && !forwards.some(hasStickyFlows);

/**
 * Whether these ipMasq rules must stay. While the owner's namespace has the address, the main plugin's DEL will delete
 * them, and fails if they are missing.
 */
function awaitsMainPlugin({ purpose, rules }: RuleGroup, judgement: Judgement): boolean {
  if (purpose !== "masquerade") return false;
  const assigned = judgement.uses
    .filter((use) => use.state === "released" || isInUse(use))
    .map(({ address }) => address);
  return rules.some(({ address = "" }) => assigned.includes(address) && deadAddresses(judgement).includes(address));
}

function mayServeAnother(group: RuleGroup, { id }: Owner, facts: Facts): boolean {
  const shared = sharedRuleOf(group);
  return shared !== undefined && servesAnother(shared, id, facts);
}

/**
 * The writer's files for the dead addresses. They are removed too, because the writer would restore the rules from
 * them.
 */
function filesOf({ id, network }: Owner, dead: string[], facts: Facts): RemovedFile[] | undefined {
  const files = facts
    .savedPortsOf(id)
    .filter((saved) => saved.network === network && saved.addresses.some((address) => dead.includes(address)))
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
  const partialReason = del
    ? because("own-del", `this call is the DEL of the interface at ${outdated.join(", ")}`)
    : because("added-again", `its container no longer has ${outdated.join(", ")}`);
  const { code, reason } = isWhole ? judgement : partialReason;
  const causeWithoutDel = isWhole ? "stale" : "replaced";
  return {
    kind: "remove",
    ...subjectOf(owner),
    cause: del ? "del" : causeWithoutDel,
    code,
    reason,
    evidence: judgement.testimony,
    addresses: deadAddresses(judgement),
    forwards: parts.flatMap(({ rules }) => rules.flatMap(({ forward }) => forward ?? [])),
    tables: parts.flatMap(({ group, rules }) => takenFrom(group, rules, isWhole)),
    leases: collectAll ? leakedLeases(judgement, facts) : [],
    files: filesOf(owner, deadAddresses(judgement), facts),
    delegated: del?.isDelegated,
    isPortmapsJob: del?.isServedByPortmap && del.network === owner.network,
  };
}

/**
 * The rules that name these addresses, or the whole group if no other address is left in it. Otherwise the marks and
 * jumps that no remaining rule needs are included only during the container's own call, because at any other time
 * portmap may be adding a rule that needs them.
 */
function rulesServing({ rules }: RuleGroup, addresses: string[], isOwnCall: boolean): Rule[] {
  const isGoing = ({ address }: Rule) => address !== undefined && addresses.includes(address);
  if (!rules.some(isGoing)) return [];
  const staying = rules.filter((rule) => rule.address !== undefined && !isGoing(rule));
  if (staying.length === 0) return rules;
  const needed = new Set(staying.flatMap(({ ports }) => ports ?? []));
  return rules.filter((rule) => isGoing(rule) || (isOwnCall && rule.ports?.every((port) => !needed.has(port))));
}

/** What to delete from the group's table: these rules, and the group's chain if that leaves it empty. */
function takenFrom(group: RuleGroup, rules: Rule[], isWhole: boolean): TableRules[] {
  const emptiesChain =
    (isWhole || rules.length > 0) && rules.length === group.rules.length && group.doubts.length === 0;
  const dropsChain = emptiesChain ? group.chain : undefined;
  if (rules.length === 0 && !dropsChain) return [];
  const removed = rules.map(({ chain, text, position, json }) => ({ chain, text, position, json }));
  const unique = distinctBy(removed, ({ chain, position }) => `${chain} ${position}`);
  return [{ ...tableRefOf(group), rules: unique, dropsChain, isShared: group.isShared }];
}

/**
 * Adds the dead jumps and drops the removals that take nothing. It also notes which remaining rule follows each removed
 * one, so that the removed rule can be put back in its place.
 */
function completePlan(judged: Removal[], facts: Facts, withOrphans: boolean): Removal[] {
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

/**
 * Adds each dead jump to the removal of a DNAT rule that it leads to. If there is no such removal, a jump that names
 * its container gets a removal of its own, in `orphans`.
 *
 * netavark writes a jump for each container into a chain that the whole network shares. It deletes that chain with the
 * network's last container, and fails that container's stop or restart if a dead container's jump still leads there.
 */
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

/**
 * A jump is dead if its container is in no namespace and is not held, and each DNAT rule that it leads to is either
 * being removed or has only users with jumps of their own.
 */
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
