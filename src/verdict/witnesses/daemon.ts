// Judges a rule by what its writer's daemon says. The rule names no container, and the daemon reuses an address at once,
// so the other witnesses cannot tell whose it is. Nor is it enough that the daemon does not publish the port: the rule
// may be that of a starting container, of a second daemon, or of an administrator.

import { describeContainer } from "../../cni/names.ts";
import { describeForward, describePort, expectedForwards, type Forward } from "../../cni/ports.ts";
import { describeNetns } from "../../netns/netns.ts";
import type { BridgeEndpoint, Published } from "../../writers/published.ts";
import { forwardsOf, type RuleGroup } from "../../writers/rules.ts";
import { failedRuntimes, unread } from "../evidence.ts";
import type { Facts } from "../facts.ts";
import { because, type Reason, type Testimony, witnessNamed } from "../reason.ts";

const { alive, dead, unknown } = witnessNamed("runtime");

/** The names that Docker gives its bridges. A missing link of another name may never have been a bridge. */
const GENERATED_BRIDGE = /^(docker\d+|br-[\da-f]{12})$/;

/** The rules that an endpoint's container would have for this port, if they led to `address`. */
const forwardsLike = ({ mappings = [] }: BridgeEndpoint, { hostPort, protocol, address }: Forward) =>
  expectedForwards(
    mappings.filter((each) => each.hostPort === hostPort && each.protocol === protocol),
    [address],
  );

/** The running container that has the rule's address and publishes its port. */
const publisherAt = (forward: Forward, facts: Facts): BridgeEndpoint | undefined =>
  facts
    .endpointsAt(forward.address)
    .find((endpoint) =>
      forwardsLike(endpoint, forward).some((own) => describeForward(own) === describeForward(forward)),
    );

/** A container on several networks keeps its old address when the daemon moves its ports to another network. */
const hasMoved = ({ movedTo }: RuleGroup, { id }: BridgeEndpoint, facts: Facts) =>
  facts.endpointsAt(movedTo).some((endpoint) => endpoint.id === id);

/** The container that the rule serves. */
export function publisherOf(group: RuleGroup, facts: Facts): BridgeEndpoint | undefined {
  const publisher = publisherAt(forwardOf(group), facts);
  return publisher && !hasMoved(group, publisher, facts) ? publisher : undefined;
}

/** `group` is one DNAT rule. */
export function askDaemon(group: RuleGroup, facts: Facts): Testimony {
  const { writer } = group;
  const forward = forwardOf(group);
  const { address } = forward;
  const publisher = publisherAt(forward, facts);
  if (publisher && hasMoved(group, publisher, facts))
    return unknown(
      because("port-moved", `${writer} has moved the ports of ${describeContainer(publisher)} to ${group.movedTo}`),
    );
  if (publisher) return alive(because("runtime-running", `${writer} publishes its ports`));

  const daemon = daemonOf(group, address, facts);
  if (!daemon) {
    const served = facts.unnestedHoldersOf(address).find(({ pids }) => pids.length > 0);
    return served
      ? alive(because("address-served", `${address} is held by ${describeNetns(served)}`))
      : unknown(whyUnanswered(group, facts));
  }
  const testimony = askAboutUnpublished(forward, daemon, facts);
  const isElsewhere = facts.linksNamed(group.bridge).length > 0 && !facts.bridgeFor(address);
  return testimony.code === "unpublished" && isElsewhere
    ? unknown(whyMaybeManual(writer, forward, `${address} is on none of its networks`))
    : testimony;
}

/**
 * For the recheck: why a removed rule is no longer proven dead. A daemon writes no rule that exists already, so a new
 * container may rely on it.
 */
export function whyNeeded(writer: string, forward: Forward, facts: Facts): Reason | undefined {
  const daemon = facts.daemons.find((each) => each.writer === writer);
  if (!daemon) return because("runtime-failed", `${writer} does not answer`);
  const publisher = publisherAt(forward, facts);
  if (publisher) return because("runtime-running", `${writer} publishes that port for ${describeContainer(publisher)}`);
  const testimony = askAboutUnpublished(forward, daemon, facts);
  return testimony.says === "dead" ? undefined : testimony;
}

/** Judges a rule whose port no running container at its address publishes. */
function askAboutUnpublished(forward: Forward, { writer, endpoints }: Published, facts: Facts): Testimony {
  const { address } = forward;
  const failure = unread(facts.evidence, "links", "namespaces");
  if (failure) return unknown(failure);
  // A container has its endpoint, and may have its rules, while the daemon does not list its ports.
  if (facts.endpointsAt(address).some(({ mappings }) => !mappings))
    return unknown(because("runtime-starting", `${writer} is starting or stopping a container at ${address}`));

  // The daemon gives a port to one container at a time, so this rule only takes that container's packets.
  const takesAllPackets = ({ hostIP }: Forward) => !hostIP || hostIP === forward.hostIP;
  const successor = endpoints.find((endpoint) => forwardsLike(endpoint, forward).some(takesAllPackets));
  if (successor)
    return dead(because("port-taken", `${writer} now publishes its ports for ${describeContainer(successor)}`));

  const [user] = [
    ...facts.endpointsAt(address).map(describeContainer),
    ...facts.unnestedHoldersOf(address).map(describeNetns),
  ];
  if (user) return unknown(whyMaybeManual(writer, forward, `${user} has ${address}`));
  return dead(because("unpublished", `${writer} has no container at ${address}`));
}

function forwardOf(group: RuleGroup): Forward {
  const [forward] = forwardsOf([group]);
  if (!forward) throw new Error(`a rule of ${group.writer}'s forwards nothing`);
  return forward;
}

const whyMaybeManual = (writer: string, forward: Forward, sign: string) =>
  because(
    "maybe-manual",
    `${writer} does not publish ${describePort(forward)}, but ${sign}, so the rule may have been added by hand`,
  );

/** The daemon that has the rule's bridge. Any daemon can speak for a bridge that no longer exists. */
function daemonOf({ writer, bridge }: RuleGroup, address: string, facts: Facts): Published | undefined {
  const name = bridge ?? facts.links.find(({ index }) => index === facts.bridgeFor(address)?.index)?.name ?? "";
  const isGone = GENERATED_BRIDGE.test(name) && facts.linksNamed(name).length === 0;
  return facts.daemons.find((daemon) => daemon.writer === writer && (isGone || daemon.bridges.includes(name)));
}

function whyUnanswered({ writer, target }: RuleGroup, facts: Facts): Reason {
  if (facts.daemons.some((daemon) => daemon.writer === writer))
    return because("maybe-manual", `${target} is on no bridge of the ${writer} that answers`);
  const failure = failedRuntimes(facts.evidence)[0] ?? unread(facts.evidence, "published");
  return failure ?? because("runtime-failed", `${writer} is not running here, and only it knows whose rule this is`);
}
