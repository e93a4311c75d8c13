// Findings that follow from one owner's verdict.

import { describeForward } from "../../cni/ports.ts";
import { forwardsOf } from "../../firewall/rules.ts";
import type { Facts } from "../../verdict/facts.ts";
import type { Judgement } from "../../verdict/judge.ts";
import { hasHostPorts, subjectOf } from "../../verdict/owners.ts";
import { deadAddresses, hasDeadMasquerade, leakedLeases } from "../../verdict/plan.ts";
import { evidenceOf, forceCommand, whatWouldSettle } from "../advice.ts";
import type { Check, Finding } from "../findings.ts";

export const checkOwners: Check = ({ judgements, facts }) =>
  judgements.flatMap((judgement) => findingsOn(judgement, facts));

function findingsOn(judgement: Judgement, facts: Facts): Finding[] {
  const { owner, verdict, reason } = judgement;
  const finding = (code: Finding["code"], message: string, fix: string): Finding[] => [
    { code, ...subjectOf(owner), message, evidence: evidenceOf(judgement), fix },
  ];
  if (owner.held && owner.removable !== "nothing") {
    return finding("held", `ledger undo keeps sweeps off it; its verdict is ${verdict}`, forceCommand(owner));
  }
  if (verdict === "unsure" && hasHostPorts(owner)) {
    return finding("unsure", `its rules are kept for want of proof: ${reason}`, whatWouldSettle(judgement));
  }
  const dead = deadAddresses(judgement);
  const deadForwards = forwardsOf(owner.groups).filter(({ address }) => dead.includes(address));
  const ports = deadForwards.map(describeForward).join(", ") || "a chain without ports";
  const leaked = leakedLeases(judgement, facts).map(({ address }) => address);
  return [
    ...((verdict === "stale" && hasHostPorts(owner)) || deadForwards.length > 0
      ? finding("stale", `rules lead to a dead pod: ${ports}`, "ledger gc")
      : []),
    ...(hasDeadMasquerade(judgement)
      ? finding("stale", "the ipMasq rules of a dead pod remain", "ledger gc --all")
      : []),
    ...(leaked.length > 0
      ? finding("leaked-lease", `a dead pod keeps ${leaked.join(", ")} leased`, "ledger gc --all")
      : []),
  ];
}
