// Works out who uses a shared rule. netavark and CRI-O write equal rules only once, so an earlier container's rule also
// serves a later container at the same address. The rule belongs to the container that now has its target address,
// unless that container's saved ports lack this port.

import { describeForward, expectedForwards, type Forward } from "../cni/ports.ts";
import { isNested } from "../netns/netns.ts";
import type { RuleGroup, SavedPorts } from "../writers/rules.ts";
import { unread } from "./evidence.ts";
import { type Facts, possibleGuestsAt } from "./facts.ts";

/** A shared rule's target address and, for a DNAT rule, what it forwards. */
interface SharedRule {
  address: string;
  forward?: Forward;
}

/** A shared group has one rule. If that is for a range of ports, the first port represents the range. */
export const sharedRuleOf = ({ isShared, target, rules }: RuleGroup): SharedRule | undefined =>
  isShared && target ? { address: target, forward: rules[0]?.forward } : undefined;

/** The IDs of the containers that the rule may serve. An `undefined` entry is a possible user whose ID is not known. */
export function usersOf(rule: SharedRule, facts: Facts): (string | undefined)[] {
  const { address } = rule;
  if (unread(facts.evidence, "namespaces")) return [undefined];
  const holders = facts.holdersOf(address).filter((netns) => !isNested(netns) || facts.otherContainerIn(netns));
  // A virtual machine or gVisor sandbox has its address on no interface. If its container is known, a record, cached
  // result or lease names the address. An unknown one may have any address.
  const unknownGuests = possibleGuestsAt(address, facts).filter((netns) => !facts.otherContainerIn(netns));
  const recorded = facts.recordsAt(address).filter((record) => facts.isActive(record));
  const given = [...recorded, ...facts.cacheAt(address), ...facts.leasesAt(address)].filter(({ id }) =>
    facts.claimsBy(id).some(({ isProven }) => isProven),
  );
  const ids = [
    ...[...holders, ...unknownGuests].map((netns) => facts.otherContainerIn(netns)),
    ...[...recorded.filter(({ link }) => link), ...given].map(({ id }) => id),
  ];
  return ids.filter((id) => !id || mayWant(id, rule, facts));
}

export const servesAnother = (rule: SharedRule, id: string | undefined, facts: Facts): boolean =>
  usersOf(rule, facts).some((user) => user === undefined || user !== id);

/**
 * Whether a container's saved ports include the port that the rule forwards. For a rule without a forward, any port
 * counts.
 */
export function asksFor({ mappings }: SavedPorts, { address, forward }: SharedRule): boolean {
  const wanted = expectedForwards(
    mappings.filter(({ hostPort }) => !forward || hostPort === forward.hostPort),
    [address],
  );
  return wanted.some((each) => !forward || describeForward(each) === describeForward(forward));
}

function mayWant(id: string, rule: SharedRule, facts: Facts): boolean {
  // The runtime writes a pod's rules after its ADD has returned. So while that ADD waits for us, no existing rule is
  // the pod's.
  const isBeingAdded = facts
    .callsOf(id)
    .some(({ verb, addresses }) => verb === "ADD" && addresses.includes(rule.address));
  const savedPorts = facts
    .savedPortsOf(id)
    .filter(({ addresses }) => addresses.length === 0 || addresses.includes(rule.address));
  return !isBeingAdded && (savedPorts.length === 0 || savedPorts.some((saved) => asksFor(saved, rule)));
}
