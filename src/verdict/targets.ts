// Rules that several containers share. Their writer writes equal rules once, so a later container at the same address is
// served by the rule of an earlier one. Such a rule is whoever's has its target now, unless that one is known not to want it.

import { describeForward, expectedForwards, type Forward } from "../cni/ports.ts";
import type { RuleGroup, SavedPorts } from "../writers/rules.ts";
import { isNested } from "./claims.ts";
import { unread } from "./evidence.ts";
import { type Facts, possibleGuestsAt } from "./facts.ts";

/** A rule's target, and for a DNAT what it does. */
interface Shared {
  address: string;
  forward?: Forward;
}

/** A group of them has one rule, which may be for a range of ports. Its first port stands for all. */
export const sharedRuleOf = ({ isShared, target, rules }: RuleGroup): Shared | undefined =>
  isShared && target ? { address: target, forward: rules[0]?.forward } : undefined;

/** The containers that it may serve. One whose ID is not known is undefined. */
export function usersOf(rule: Shared, facts: Facts): (string | undefined)[] {
  const { address } = rule;
  if (unread(facts.evidence, "namespaces")) return [undefined];
  const holders = facts.holdersOf(address).filter((netns) => !isNested(netns) || facts.otherContainerIn(netns));
  // A guest shows its address on no interface. A known container's files show it, and an unknown one may have any.
  const strangers = possibleGuestsAt(address, facts).filter((netns) => !facts.otherContainerIn(netns));
  const recorded = facts.recordsAt(address).filter((record) => facts.isActive(record));
  const given = [...recorded, ...facts.cacheAt(address), ...facts.leasesAt(address)].filter(({ id }) =>
    facts.claimsBy(id).some(({ isProven }) => isProven),
  );
  const ids = [
    ...[...holders, ...strangers].map((netns) => facts.otherContainerIn(netns)),
    ...[...recorded.filter(({ link }) => link), ...given].map(({ id }) => id),
  ];
  return ids.filter((id) => !id || mayWant(id, rule, facts));
}

export const servesAnother = (rule: Shared, id: string | undefined, facts: Facts): boolean =>
  usersOf(rule, facts).some((user) => user === undefined || user !== id);

function mayWant(id: string, rule: Shared, facts: Facts): boolean {
  // The runtime writes a pod's rules after its ADD has returned. So while that waits for us, none that is there is its own.
  const isBeingAdded = facts
    .callsOf(id)
    .some(({ verb, addresses }) => verb === "ADD" && addresses.includes(rule.address));
  const savedPorts = facts
    .savedPortsOf(id)
    .filter(({ addresses }) => addresses.length === 0 || addresses.includes(rule.address));
  return !isBeingAdded && (savedPorts.length === 0 || savedPorts.some((each) => asksFor(each, rule)));
}

export function asksFor({ mappings }: SavedPorts, { address, forward }: Shared): boolean {
  const wanted = expectedForwards(
    mappings.filter(({ hostPort }) => !forward || hostPort === forward.hostPort),
    [address],
  );
  return wanted.some((each) => !forward || describeForward(each) === describeForward(forward));
}
