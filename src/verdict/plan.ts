import { nextSurvivors } from "../firewall/placement.ts";
import { describeTable, type Rule, type RuleGroup, type Table } from "../firewall/rules.ts";
import type { Cut, Removal } from "../store/formats.ts";
import type { Judgement } from "./judge.ts";

/** `collectsAll` tells for a network whether ipMasq rules and leases go too. */
export function plan(judgements: Judgement[], tables: Table[], collectsAll: (network?: string) => boolean): Removal[] {
  const removals = judgements
    .filter(({ owner, verdict, outdated }) => !owner.held && (verdict === "stale" || outdated.length > 0))
    // On the owner's own DEL the plugins before us are about to release the rest, in their own order.
    .map((judgement) => removalOf(judgement, collectsAll(judgement.owner.network) && !judgement.byDel));
  return finish(removals, tables);
}

/** All that is understood of owners that an operator has judged dead. */
export function planForced(judgements: Judgement[], tables: Table[], collectAll: boolean): Removal[] {
  const removals = judgements.map((judgement) => ({
    ...removalOf({ ...judgement, verdict: "stale" }, collectAll),
    cause: "forced" as const,
    reason: `forced by an operator; the verdict was ${judgement.verdict}`,
  }));
  return finish(removals, tables);
}

function removalOf(judgement: Judgement, collectAll: boolean): Removal {
  const { owner, verdict, outdated, byDel, holdings } = judgement;
  const isWhole = verdict === "stale";
  const addresses = isWhole ? owner.addresses : outdated;
  const parts = owner.groups
    .filter(({ purpose }) => purpose === "hostport" || collectAll)
    .map((group) => ({ group, rules: isWhole ? group.rules : rulesServing(group, outdated) }));
  // While any namespace holds the address it answers ARP for it, and a new pod must not be given it.
  const isFree = (address: string) =>
    holdings.some((holding) => holding.address === address && holding.state === "free");
  const leases = collectAll ? owner.leases.filter(({ address }) => addresses.includes(address) && isFree(address)) : [];
  const partReason = byDel ? "this call is the DEL of the interface at" : "a later ADD replaced";
  return {
    id: owner.id,
    network: owner.network,
    pod: owner.pod,
    cause: byDel ? "del" : isWhole ? "stale" : "replaced",
    reason: isWhole ? judgement.reason : `${partReason} ${outdated.join(", ")}`,
    evidence: judgement.testimony.map(({ witness, says, reason }) => ({ witness, says, reason })),
    addresses,
    forwards: parts.flatMap(({ rules }) => rules.flatMap(({ forward }) => forward ?? [])),
    cuts: parts.flatMap(({ group, rules }) => cutOf(group, rules, isWhole)),
    leases: leases.map(({ network, address, id, ifname }) => ({ network, address, id, ifname })),
  };
}

/** The rules that name these addresses, with the marks and jumps that no other rule needs. */
function rulesServing({ rules }: RuleGroup, addresses: string[]): Rule[] {
  const isGoing = ({ address }: Rule) => address !== undefined && addresses.includes(address);
  if (!rules.some(isGoing)) return [];
  const staying = rules.filter((rule) => rule.address !== undefined && !isGoing(rule));
  if (staying.length === 0) return rules;
  const needed = new Set(staying.flatMap(({ ports }) => ports ?? []));
  return rules.filter((rule) => isGoing(rule) || rule.ports?.every((port) => !needed.has(port)));
}

function cutOf(group: RuleGroup, rules: Rule[], isWhole: boolean): Cut[] {
  const empties = (isWhole || rules.length > 0) && rules.length === group.rules.length && group.doubts.length === 0;
  const dropsChain = empties ? group.chain : undefined;
  if (rules.length === 0 && !dropsChain) return [];
  const removed = rules.map(({ chain, text, position, json }) => ({ chain, text, position, json }));
  return [{ backend: group.backend, family: group.family, rules: removed, dropsChain }];
}

/** Drops removals that take nothing, and notes each rule's place among those that stay. */
function finish(removals: Removal[], tables: Table[]): Removal[] {
  const cuts = Map.groupBy(
    removals.flatMap((removal) => removal.cuts),
    describeTable,
  );
  for (const table of tables) {
    const leaving = cuts.get(describeTable(table))?.flatMap(({ rules }) => rules) ?? [];
    for (const [chain, texts] of Object.entries(table.shared)) {
      const rules = leaving.filter((rule) => rule.chain === chain);
      const survivors = nextSurvivors(texts, new Set(rules.map(({ text }) => text)));
      for (const rule of rules) rule.before = survivors[rule.position - 1];
    }
  }
  return removals.filter(({ cuts, leases }) => cuts.length + leases.length > 0);
}
