// Findings that follow from one owner's verdict.

import { describeForward } from "../../cni/ports.ts";
import { forwardsOf } from "../../firewall/rules.ts";
import { subjectOf } from "../../sweep/outcome.ts";
import type { Judgement } from "../../verdict/judge.ts";
import { type Finding, forceCommand, hasHostPorts } from "../findings.ts";

export const evidenceOf = ({ testimony }: Judgement): string[] =>
  testimony.map(({ witness, says, reason }) => `${witness}: ${says}, ${reason}`);

export function ownerFindings(judgement: Judgement): Finding[] {
  const { owner, verdict, reason, outdated, holdings } = judgement;
  const finding = (code: Finding["code"], message: string, fix: string): Finding[] => [
    { code, ...subjectOf(owner), message, evidence: evidenceOf(judgement), fix },
  ];
  const dead = verdict === "stale" ? owner.addresses : outdated;
  const deadForwards = forwardsOf(owner.groups).filter(({ address }) => dead.includes(address));
  const ports = deadForwards.map(describeForward).join(", ") || "a chain without ports";

  if (owner.held && owner.stake !== "nothing") {
    return finding("held", `ledger undo keeps sweeps off it; its verdict is ${verdict}`, forceCommand(owner));
  }
  if (verdict === "unsure" && hasHostPorts(owner)) {
    return finding("unsure", `its rules are kept for want of proof: ${reason}`, whatWouldSettle(judgement));
  }
  const masquerades = owner.groups.some(
    ({ purpose, rules }) => purpose === "masquerade" && rules.some(({ address = "" }) => dead.includes(address)),
  );
  const isFree = (address: string) =>
    holdings.some((holding) => holding.address === address && holding.state === "free");
  const leaked = owner.leases
    .map(({ address }) => address)
    .filter((address) => dead.includes(address) && isFree(address));
  return [
    ...((verdict === "stale" && hasHostPorts(owner)) || deadForwards.length > 0
      ? finding("stale", `rules lead to a dead pod: ${ports}`, "ledger gc")
      : []),
    ...(masquerades ? finding("stale", "the ipMasq rules of a dead pod remain", "ledger gc --all") : []),
    ...(leaked.length > 0
      ? finding("leaked-lease", `a dead pod keeps ${leaked.join(", ")} leased`, "ledger gc --all")
      : []),
  ];
}

export function whatWouldSettle({ owner, holdings, testimony }: Judgement): string {
  const force = `if you know that it is dead: ${forceCommand(owner)}`;
  if (owner.obstacle) return force;
  if (holdings.some(({ state }) => state === "unknown")) return `run ledger on the host itself, or ${force}`;
  const runtimeFailed = testimony.some(({ witness, reason }) => witness === "runtime" && reason.includes(" failed: "));
  return `${runtimeFailed ? "bring the runtime back" : "wait for the pod to start, or for its DEL"}; or ${force}`;
}
