// What `undo` may put back, and where. An operator who undoes a removal does not mean to break a pod that works.

import { describeForward, describePort, overlapping } from "../cni/ports.ts";
import { HOST_IP_CHAIN } from "../cni/rule-names.ts";
import { distinct, indexBy, memoized } from "../host/collections.ts";
import { abridge } from "../host/text.ts";
import { LAST } from "../writers/placement.ts";
import { type DnatPath, describeTable, dnatPathsOf, hasPlace, portKey, type TableRules } from "../writers/rules.ts";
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
  /** `removal` has the places that the rules go to. `notice` says why they are not the old ones. */
  | { removal: Removal; refusal?: undefined; notice?: Reason };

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
  // An unsure pod may be a live one.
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
    const refusal = unreadable ?? anotherUser(removal, survey) ?? laterLife(removal, removals.slice(index + 1), facts);
    if (refusal) return { removal, refusal };
    const rivals = removal.forwards.flatMap((forward) =>
      livePathsOn(forward).filter(
        (rival) => !(rival.owner.id === removal.id && rival.forward.address === forward.address),
      ),
    );
    return rivals.length > 0 ? behind(rivals, removal, survey) : { removal };
  });
}

interface Rival extends DnatPath {
  owner: Owner;
}

/** To refuse needs less than to remove: any sign that the address is another's will do, unless the owner is proven to serve it. */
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

/** An ID can come back without our ADD, and lose its rules again. Then the older ones would shadow those of its present life. */
function laterLife({ forwards }: Removal, later: Removal[], facts: Facts): Reason | undefined {
  const olderOn = overlapping(forwards, (forward) => forward);
  const shadowed = later
    .filter((removal) => judge(ownerOfRemoval(removal, facts), facts).verdict !== "stale")
    .flatMap((removal) => removal.forwards)
    .find((newer) => olderOn(newer).some((older) => older.address !== newer.address));
  return shadowed && because("would-take-port", `its older rules would shadow its own ${describeForward(shadowed)}`);
}

function behind(rivals: Rival[], removal: Removal, survey: Survey): Restoration {
  const describe = (some: Rival[]) =>
    abridge(distinct(some.map(({ owner, forward }) => `${describePort(forward)} of ${nameOf(owner)}`)), 4, ", ");
  const canStandBehind = standingBehind(removal, survey);
  const unbeatable = rivals.filter((rival) => !canStandBehind(rival));
  if (unbeatable.length > 0) {
    return {
      removal,
      refusal: because("would-take-port", `its rules cannot stand behind those for ${describe(unbeatable)}`),
    };
  }
  const tables = removal.tables.map((table) => ({
    ...table,
    rules: table.rules.map((rule) => ({ ...rule, before: undefined, position: LAST + rule.position })),
  }));
  const rivalsOn = overlapping(rivals, ({ forward }) => forward);
  // Only the flows of ports that it does get are moved to it.
  const forwards = removal.forwards.filter((forward) => rivalsOn(forward).length === 0);
  return {
    removal: { ...removal, tables, forwards },
    notice: because("behind-live-pod", `its rules stand behind those for ${describe(rivals)}, which keeps the traffic`),
  };
}

/** The end of a chain is behind the rival only in the same table, and if no earlier jump or chain leads the packet to us. */
function standingBehind(removal: Removal, { judgements }: Survey): (rival: Rival) => boolean {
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
    // Within one network's chain the order of the DNAT rules decides, wherever the jumps stand.
    const isBeside = ({ rules: [first] }: TableRules) => first?.chain === rule.chain || first?.chain === jump?.chain;
    if (group.isShared) return hasPlace(rival) && ours.every(isBeside);
    if (!jump) {
      const isForOneHostIP = forwardsOn(forward).some(({ hostIP }) => hostIP);
      return !(isForOneHostIP && rule.chain !== HOST_IP_CHAIN && ours.some((table) => hasHostIpRule(table)));
    }
    return ![...jumpsFor(portKey(forward.protocol, forward.hostPort)), ...jumpsFor("all")].some(
      (own) => describeTable(own.group) === describeTable(group) && own.rule.position < jump.position,
    );
  };
}
