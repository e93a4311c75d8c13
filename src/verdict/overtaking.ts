// Which live pod's rule may go ahead of which other. Order needs less proof than removal: no runtime gives one port to
// two containers, so a later ADD is its word that the earlier one is done with it. If that is wrong, the rules still stand.

import { familyOf } from "../cni/address.ts";
import { isFromFuture, uptimeAt } from "../host/boot-stamp.ts";
import { errorOf } from "../host/failure.ts";
import { hasPlace, type Table } from "../writers/rules.ts";
import { isLost } from "./address-use.ts";
import type { Facts } from "./facts.ts";
import { isAttachedAt } from "./interfaces.ts";
import type { Owner } from "./owners.ts";
import { blockersOf, covers, isLiveRule, type PortRule, type PortRules } from "./port-rules.ts";
import { addedAtOf } from "./witnesses/runtime.ts";

export interface Overtake {
  table: Table;
  live: PortRule;
  blocker: PortRule;
}

export function overtakesIn(portRules: PortRules[], facts: Facts): Overtake[] {
  return portRules.flatMap((onPort) =>
    onPort.rules.flatMap((live) => {
      const blockers = live.beatenBy && isServing(live) ? blockersOf(live, onPort) : [];
      const firm = blockers.filter((blocker) => !mayOvertake(live, blocker, facts));
      if (firm.some((blocker) => covers(blocker, live.forward))) return [];
      const lastFirm = firm.at(-1);
      const passable = lastFirm ? blockers.slice(blockers.indexOf(lastFirm) + 1) : blockers;
      return passable.map((blocker) => ({ table: onPort.table, live, blocker }));
    }),
  );
}

export function mayOvertake(live: PortRule, blocker: PortRule, facts: Facts): boolean {
  const { owner, verdict, obstacle } = blocker.judgement;
  const { ledger, links, processes, namespaces } = facts.evidence;
  // Then every owner is unsure, the live ones too, and any may be held.
  const isBlind = [ledger, links, processes, namespaces].some(errorOf);
  if (isBlind || owner.held || obstacle || !isServing(live) || !hasPlace(blocker)) return false;
  if (verdict === "live") {
    // A live container yields only an address that it has given up. If that may still be in use, then only to itself.
    const isGivenUp = blocker.judgement.uses.some((use) => use.address === blocker.forward.address && isLost(use));
    return !isLiveRule(blocker) || (!isServing(blocker) && (isGivenUp || blocker.judgement === live.judgement));
  }
  return verdict === "stale" || !mayBeStarting(owner, live.judgement.owner, facts);
}

/** Its owner is live, and the rule leads to an address that it has now. */
function isServing(portRule: PortRule): boolean {
  const { judgement, forward } = portRule;
  const uses = judgement.uses.filter(({ address }) => familyOf(address) === familyOf(forward.address));
  // A guest shows no address, but if it has only one, that is the one.
  const isCurrent = uses.some(
    (use) => use.address === forward.address && (use.state === "served" || (uses.length === 1 && !isLost(use))),
  );
  return isLiveRule(portRule) && (isCurrent || isAttachedAt(forward.address, judgement.interfaces));
}

/** A pod has no process between its ADD and its start, and so is unsure. If it is the later one, the port is its own. */
function mayBeStarting(owner: Owner, rival: Owner, facts: Facts): boolean {
  const lastAdd = ({ id, records, leases, cached }: Owner) =>
    Math.max(
      ...records.map((record) => addedAtOf(record, facts)),
      ...[...leases, ...cached, ...facts.savedPortsOf(id)]
        .filter(({ writtenMs }) => !isFromFuture(writtenMs, facts.now))
        .map(({ writtenMs }) => uptimeAt(writtenMs, facts.now)),
    );
  // The ADD of a second interface does not make the rival the later pod.
  const recorded = rival.records.filter((record) => record.origin === "add" && facts.isActive(record));
  const rivalsAdd = Math.min(lastAdd(rival), ...recorded.map(({ uptime }) => uptime));
  return lastAdd(owner) > Math.max(rivalsAdd, facts.now.uptime - facts.evidence.graceSeconds);
}
