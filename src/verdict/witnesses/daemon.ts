// Judges a rule by what its writer's daemon says. The rule names no container, and the daemon reuses an address at once,
// so the other witnesses cannot tell whose it is. Nor is it enough that the daemon does not publish the port: the rule
// may be that of a starting container, of a second daemon, or of an administrator.

import { describePod } from "../../cni/names.ts";
import { describeForward, describePort, expectedForwards, type Forward } from "../../cni/ports.ts";
import { shortId } from "../../host/text.ts";
import { describeNetns } from "../../netns/netns.ts";
import type { BridgeEndpoint, Published } from "../../writers/published.ts";
import type { RuleGroup } from "../../writers/rules.ts";
import { isNested } from "../claims.ts";
import { failedRuntimes, unread } from "../evidence.ts";
import type { Facts } from "../facts.ts";
import { because, type Reason, type Testimony, witnessNamed } from "../reason.ts";

const { alive, dead, unknown } = witnessNamed("runtime");

/** The names that Docker gives its bridges. A missing link of another name may never have been a bridge. */
const GENERATED_BRIDGE = /^(docker\d+|br-[\da-f]{12})$/;

const containerOf = ({ id, pod }: BridgeEndpoint) => (pod ? describePod(pod) : shortId(id));

/** The rules that an endpoint's container would have for this port, if they led to `address`. */
const forwardsLike = ({ mappings = [] }: BridgeEndpoint, { hostPort, protocol, address }: Forward) =>
  expectedForwards(
    mappings.filter((each) => each.hostPort === hostPort && each.protocol === protocol),
    [address],
  );

/** The running container that has the rule's address and publishes its port. */
export const publisherOf = (forward: Forward, facts: Facts): BridgeEndpoint | undefined =>
  facts
    .endpointsAt(forward.address)
    .find((endpoint) =>
      forwardsLike(endpoint, forward).some((own) => describeForward(own) === describeForward(forward)),
    );

/** A container has its endpoint, and may have its rules, while the daemon does not list its ports. */
const changingAt = (address: string, facts: Facts) => facts.endpointsAt(address).find(({ mappings }) => !mappings);

/** `group` is one DNAT rule. */
export function askDaemon(group: RuleGroup, facts: Facts): Testimony {
  const {
    writer,
    rules: [{ forward } = {}],
  } = group;
  if (!forward) throw new Error(`a rule of ${writer}'s forwards nothing`);
  const { address } = forward;
  const port = describePort(forward);
  const publisher = publisherOf(forward, facts);
  if (publisher) return alive(because("runtime-running", `${writer} publishes its ports`));

  const holders = facts.holdersOf(address).filter((netns) => !isNested(netns));
  const daemon = daemonOf(group, address, facts);
  if (!daemon) {
    const served = holders.find(({ pids }) => pids.length > 0);
    return served
      ? alive(because("address-served", `${address} is held by ${describeNetns(served)}`))
      : unknown(whyUnanswered(group, facts));
  }
  const failure = unread(facts.evidence, "links", "namespaces");
  if (failure) return unknown(failure);
  if (changingAt(address, facts)) return unknown(whyChanging(writer, address));

  // The daemon gives a port to one container at a time, so this rule only takes that container's packets.
  const takesAllPackets = ({ hostIP }: Forward) => !hostIP || hostIP === forward.hostIP;
  const successor = daemon.endpoints.find((endpoint) => forwardsLike(endpoint, forward).some(takesAllPackets));
  if (successor) return dead(because("port-taken", `${writer} now publishes its ports for ${containerOf(successor)}`));

  const [user] = [...facts.endpointsAt(address).map(containerOf), ...holders.map(describeNetns)];
  const isElsewhere = facts.linksNamed(group.bridge).length > 0 && !facts.bridgeFor(address);
  if (!user && !isElsewhere) return dead(because("unpublished", `${writer} has no container at ${address}`));
  const where = user ? `${user} has ${address}` : `${address} is on none of its networks`;
  return unknown(
    because(
      "maybe-manual",
      `${writer} does not publish ${port}, but ${where}, so the rule may have been added by hand`,
    ),
  );
}

/** For the recheck. A daemon writes no rule that exists already, so a container may rely on the one that was removed. */
export function whyNeeded(writer: string, forward: Forward, facts: Facts): Reason | undefined {
  if (!hasAnswered(writer, facts)) return because("runtime-failed", `${writer} does not answer`);
  const publisher = publisherOf(forward, facts);
  if (publisher) return because("runtime-running", `${writer} publishes that port for ${containerOf(publisher)}`);
  return changingAt(forward.address, facts) && whyChanging(writer, forward.address);
}

const hasAnswered = (writer: string, facts: Facts) => facts.daemons.some((daemon) => daemon.writer === writer);

const whyChanging = (writer: string, address: string) =>
  because("runtime-starting", `${writer} is starting or stopping a container at ${address}`);

/** The daemon that has the rule's bridge. Any daemon can speak for a bridge that no longer exists. */
function daemonOf({ writer, bridge }: RuleGroup, address: string, facts: Facts): Published | undefined {
  const name = bridge ?? facts.links.find(({ index }) => index === facts.bridgeFor(address)?.index)?.name ?? "";
  const isGone = GENERATED_BRIDGE.test(name) && facts.linksNamed(name).length === 0;
  return facts.daemons.find((daemon) => daemon.writer === writer && (isGone || daemon.bridges.includes(name)));
}

function whyUnanswered({ writer, target }: RuleGroup, facts: Facts): Reason {
  if (hasAnswered(writer, facts))
    return because("maybe-manual", `${target} is on no bridge of the ${writer} that answers`);
  const failure = failedRuntimes(facts.evidence)[0] ?? unread(facts.evidence, "published");
  return failure ?? because("runtime-failed", `${writer} is not running here, and only it knows whose rule this is`);
}
