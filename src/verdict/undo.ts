// Decides what `undo` may put back, and at which position. It must not break a pod that works.

import { describeForward, describePort, overlapping } from "../cni/ports.ts";
import { HOST_IP_CHAIN } from "../cni/rule-names.ts";
import { distinct, indexBy, memoized } from "../host/collections.ts";
import { abridge } from "../host/text.ts";
import { placedLast } from "../writers/placement.ts";
import { type DnatPath, describeTable, dnatPathsOf, hasPosition, portKey, type TableRules } from "../writers/rules.ts";
import type { Claim } from "./claims.ts";
import type { Facts } from "./facts.ts";
import { holdsAddress } from "./indexes.ts";
import { judge } from "./judge.ts";
import { nameOf, type Owner, ownerOfRemoval } from "./owners.ts";
import { deadAddresses } from "./plan.ts";
import { because, type Reason } from "./reason.ts";
import type { Removal } from "./removal.ts";
import { readFailures, type Survey } from "./survey.ts";

export type Restoration =
  | { removal: Removal; refusal: Reason }
  /** `removal` has the positions that the rules go back to. `notice` says why those differ from the original ones. */
  | { removal: Removal; refusal?: undefined; notice?: Reason };

/** A live or unsure pod's rule, which a restored rule must not take packets from. */
interface Rival extends DnatPath {
  owner: Owner;
}

export function planUndo(removals: Removal[], survey: Survey): Restoration[] {
  const { facts } = survey;
  const [failure] = readFailures(
    survey,
    removals.flatMap(({ tables }) => tables.map(({ family }) => family)),
  );
  const unreadable = failure && because("source-failed", failure.message);
  const judgementOf = new Map(
    survey.judgements.flatMap((judgement) => judgement.owner.groups.map((group) => [group, judgement])),
  );
  // Unsure pods count too, because they may be live.
  const livePaths = facts.evidence.rules.tables
    .flatMap(({ groups }) => dnatPathsOf(groups))
    .flatMap((path): Rival[] => {
      const judgement = judgementOf.get(path.group);
      return judgement && !deadAddresses(judgement).includes(path.forward.address)
        ? [{ ...path, owner: judgement.owner }]
        : [];
    });
  const livePathsOn = overlapping(livePaths, ({ forward }) => forward);

  return removals.map((removal, index) => {
    const refusal =
      unreadable ?? anotherUser(removal, survey) ?? shadowsNewerRules(removal, removals.slice(index + 1), facts);
    if (refusal) return { removal, refusal };
    const rivals = removal.forwards.flatMap((forward) =>
      livePathsOn(forward).filter(
        (rival) => !(rival.owner.id === removal.id && rival.forward.address === forward.address),
      ),
    );
    return rivals.length > 0 ? restoreBehind(rivals, removal, survey) : { removal };
  });
}

/**
 * Refuses if the rules would lead to another pod's address. A refusal needs less proof than a removal: any sign that
 * another container has the address is enough, unless the owner is proven to serve it.
 */
function anotherUser(removal: Removal, { facts, judgements }: Survey): Reason | undefined {
  const { uses } = judge(ownerOfRemoval(removal, facts), facts);
  for (const { address, state, reason } of uses.filter((use) => removal.addresses.includes(use.address))) {
    if (state === "taken") return because("leads-to-another", reason);
    const serves = ({ isProven, netns }: Claim) => isProven && netns.pids.length > 0 && holdsAddress(netns, address);
    if (state !== "released" && facts.claimsBy(removal.id).some(serves)) continue;
    const other = judgements.find(
      ({ owner, verdict }) =>
        owner.id !== removal.id &&
        (verdict === "stale"
          ? owner.leases.some((lease) => lease.address === address)
          : owner.addresses.includes(address)),
    );
    if (other) return because("leads-to-another", `${address} now belongs to ${nameOf(other.owner)}`);
  }
  return undefined;
}

/**
 * A container can restart without a recorded ADD, and then lose its new rules too. Refuses the older removal if its
 * rules would shadow the newer ones.
 */
function shadowsNewerRules({ forwards }: Removal, later: Removal[], facts: Facts): Reason | undefined {
  const olderOn = overlapping(forwards, (forward) => forward);
  const shadowed = later
    .filter((removal) => judge(ownerOfRemoval(removal, facts), facts).verdict !== "stale")
    .flatMap((removal) => removal.forwards)
    .find((newer) => olderOn(newer).some((older) => older.address !== newer.address));
  return shadowed && because("would-take-port", `its older rules would shadow its own ${describeForward(shadowed)}`);
}

/** Places the restored rules at the end of their chains, or refuses if they would still come before a rival's. */
function restoreBehind(rivals: Rival[], removal: Removal, survey: Survey): Restoration {
  const describe = (listed: Rival[]) =>
    abridge(distinct(listed.map(({ owner, forward }) => `${describePort(forward)} of ${nameOf(owner)}`)), 4, ", ");
  const isAheadOfRestored = canGoBehind(removal, survey);
  const endangered = rivals.filter((rival) => !isAheadOfRestored(rival));
  if (endangered.length > 0) {
    return {
      removal,
      refusal: because("would-take-port", `its rules cannot be placed behind those for ${describe(endangered)}`),
    };
  }
  const tables = removal.tables.map(placedLast);
  const rivalsOn = overlapping(rivals, ({ forward }) => forward);
  // Keep only the forwards that no rival matches, so that the rivals' flows are not flushed.
  const forwards = removal.forwards.filter((forward) => rivalsOn(forward).length === 0);
  return {
    removal: { ...removal, tables, forwards },
    notice: because(
      "behind-live-pod",
      `its rules are placed behind those for ${describe(rivals)}, which keeps the traffic`,
    ),
  };
}

/**
 * Returns a test of whether the restored rules, at the end of their chains, come after a rival's. They do only in the
 * same table, and only if no earlier jump or chain leads the packet to them.
 */
function canGoBehind(removal: Removal, { judgements }: Survey): (rival: Rival) => boolean {
  const forwardsOn = overlapping(removal.forwards, (forward) => forward);
  const hasHostIpRule = memoized(({ rules }: TableRules) => rules.some(({ chain }) => chain === HOST_IP_CHAIN));
  const remainingJumps = judgements
    .filter(({ owner }) => owner.id === removal.id && owner.network === removal.network)
    .flatMap(({ owner }) => owner.groups)
    .flatMap((group) => group.rules.flatMap((rule) => (rule.role === "jump" ? { group, rule } : [])));
  const jumpsFor = indexBy(remainingJumps, ({ rule }) => rule.ports ?? ["all"]);

  return (rival) => {
    const { group, rule, forward, jump } = rival;
    const ours = removal.tables.filter(({ family }) => family === group.family);
    if (ours.some((table) => describeTable(table) !== describeTable(group))) return false;
    // Within one network's chain the order of the DNAT rules decides, wherever the jumps are.
    const isInRivalsChain = ({ rules: [first] }: TableRules) =>
      first?.chain === rule.chain || first?.chain === jump?.chain;
    if (group.isShared) return hasPosition(rival) && ours.every(isInRivalsChain);
    if (!jump) {
      const isForOneHostIP = forwardsOn(forward).some(({ hostIP }) => hostIP);
      return !(isForOneHostIP && rule.chain !== HOST_IP_CHAIN && ours.some((table) => hasHostIpRule(table)));
    }
    return ![...jumpsFor(portKey(forward.protocol, forward.hostPort)), ...jumpsFor("all")].some(
      (own) => describeTable(own.group) === describeTable(group) && own.rule.position < jump.position,
    );
  };
}
