// What a watch has to tell Kubernetes, in Kubernetes' words.

import { describePod } from "../../cni/args.ts";
import { describePorts } from "../../cni/ports.ts";
import { type Finding, identityOf } from "../../doctor/findings.ts";
import { abridge, count, shortId } from "../../host/text.ts";
import type { Condition } from "../../kube/condition.ts";
import type { Notice } from "../../kube/events.ts";
import type { JournalEntry } from "../../store/formats.ts";
import type { Subject } from "../../verdict/owners.ts";

export const REASONS: Record<Finding["code"], string> = {
  shadowed: "HostPortShadowed",
  intercepted: "HostPortIntercepted",
  blocked: "HostPortBlocked",
  missing: "HostPortRulesMissing",
  "no-portmap": "HostPortNotServed",
  "service-drift": "ServiceRulesDrift",
  "proxy-cidr-drift": "ProxyCIDRDrift",
  "pinned-flow": "UDPFlowPinned",
  "range-full": "PodRangeFull",
  "duplicate-address": "DuplicatePodAddress",
  "bypassed-cni": "CNIBypassed",
  "wrong-network": "WrongPodNetwork",
  "cidr-drift": "PodCIDRDrift",
  conflict: "HostPortConflict",
  stale: "StaleRules",
  "split-backend": "SplitFirewallBackend",
  "bad-config": "BadCNIConfig",
  misordered: "LedgerMisordered",
  "not-in-chain": "LedgerNotInChain",
  "tool-missing": "CNIToolMissing",
  "bad-cache": "BadCNICache",
  "runtime-unreachable": "RuntimeUnreachable",
  "leaked-namespace": "LeakedNamespace",
  "leaked-lease": "LeakedLease",
  unsure: "OwnerUnsure",
  held: "RulesHeld",
};

/** With any of these, a live pod does not get the packets of its hostPort. */
const DEAD_PORT: Finding["code"][] = ["shadowed", "intercepted", "blocked", "missing", "no-portmap", "conflict"];

/** Past so many of one reason, the rest share an Event. */
const OF_A_REASON = 3;

const whose = ({ pod, id }: Subject) => (pod ? describePod(pod) : id && shortId(id));

const sentenceOf = (finding: Finding) => [whose(finding), finding.message].filter(Boolean).join(": ");

export function findingNotices(findings: Finding[]): Map<string, Notice> {
  const notices = new Map<string, Notice>();
  for (const [code, ofCode] of Map.groupBy(findings, (finding) => finding.code)) {
    const notice = (note: string): Notice => ({ type: "Warning", action: "Diagnose", reason: REASONS[code], note });
    const causes = [...Map.groupBy(ofCode, identityOf)];
    for (const [identity, same] of causes.slice(0, OF_A_REASON))
      notices.set(identity, notice(`${abridge(same.map(sentenceOf), 3, "; ")}. Fix: ${same[0]?.fix}`));
    const rest = causes.slice(OF_A_REASON).flatMap(([, [first]]) => (first ? sentenceOf(first) : []));
    if (rest.length > 0)
      notices.set(code, notice(`${rest.length} more, which ledger doctor lists: ${abridge(rest, 3, "; ")}`));
  }
  return notices;
}

type Removed = Extract<JournalEntry, { cuts: unknown }>;

/** The removals of rules that went through and stayed, without those that portmap was about to make itself. */
function rescuesIn(entries: JournalEntry[]): Removed[] {
  const rescues = new Map<string | undefined, Removed[]>();
  for (const entry of entries) {
    const ofOwner = rescues.get(entry.id) ?? [];
    rescues.set(entry.id, ofOwner);
    if (entry.event === "remove") ofOwner.push(entry);
    if (entry.event === "remove-failed" || entry.event === "put-back") ofOwner.pop();
  }
  return [...rescues.values()]
    .flat()
    .filter(({ routine, cause, cuts }) => !routine && cause !== "unused" && cuts.length > 0);
}

export function removalNotices(entries: JournalEntry[]): { notice: Notice; time: Date }[] {
  const rescues = rescuesIn(entries);
  const describe = (removed: Removed) =>
    `${whose(removed) ?? "an unknown pod"}${removed.forwards.length > 0 ? ` for ${describePorts(removed.forwards)}` : ""}`;
  const at = ({ time }: Removed, note: string) => ({
    notice: { type: "Normal", action: "RemoveRules", reason: "StaleRulesRemoved", note } as const,
    time: new Date(Date.parse(time) || Date.now()),
  });
  const rest = rescues.slice(OF_A_REASON);
  return [
    ...rescues
      .slice(0, OF_A_REASON)
      .map((removed) => at(removed, `${removed.trigger} removed the rules of ${describe(removed)}: ${removed.reason}`)),
    ...rest
      .slice(-1)
      .map((last) =>
        at(last, `Removed the rules of ${count(rest.length, "more pod")}: ${abridge(rest.map(describe), 8, "; ")}`),
      ),
  ];
}

/** Undefined while a dead port is too new to tell. `doubt` is why the diagnosis may have missed one. */
export function conditionOf(findings: Finding[], lasting: Finding[], doubt?: string): Condition | undefined {
  const isDeadPort = ({ code }: Finding) => DEAD_PORT.includes(code);
  const dead = lasting.filter(isDeadPort);
  if (dead[0])
    return { status: "True", reason: REASONS[dead[0].code], message: abridge(dead.map(sentenceOf), 3, "; ") };
  if (findings.some(isDeadPort)) return undefined;
  if (doubt) return { status: "Unknown", reason: "NotChecked", message: doubt };
  return { status: "False", reason: "NoHostPortProblem", message: "ledger found no live pod whose hostPort is dead" };
}
