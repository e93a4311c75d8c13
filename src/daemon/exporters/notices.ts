// Turns findings and journal entries into the texts of Kubernetes Events and conditions.

import type { Pod } from "../../cni/names.ts";
import { describeContainer } from "../../cni/names.ts";
import { describePorts } from "../../cni/ports.ts";
import { FINDINGS, type Finding, identityOf } from "../../doctor/findings.ts";
import type { Protection } from "../../doctor/protection.ts";
import { abridge, count, shortId } from "../../host/text.ts";
import type { Condition } from "../../kube/condition.ts";
import type { Notice } from "../../kube/events.ts";
import type { ClusterNode } from "../../kube/nodes.ts";
import { whyLabelIsIgnored } from "../../kube/nodes.ts";
import type { JournalEntry } from "../../store/formats.ts";
import { undoKeyOf } from "../../sweep/overrides.ts";

/** Beyond this many Events of one reason, the rest are summed up in one more. */
const EVENTS_PER_REASON = 3;

type ChangeEntry = Extract<JournalEntry, { forwards: unknown }>;

type EntryWithReason = Extract<JournalEntry, { reason: string }>;

const sentenceOf = (finding: Finding) => [describeContainer(finding), finding.message].filter(Boolean).join(": ");

/** The same notice for the affected Pod. There is none for a container that is not a Kubernetes pod. */
function forPod(notice: Notice, { name, namespace, uid }: Partial<Pod> = {}): Notice[] {
  return name && namespace && uid ? [{ ...notice, pod: { name, namespace, uid } }] : [];
}

export function findingNotices(findings: Finding[]): Map<string, Notice> {
  const notices = new Map<string, Notice>();
  for (const [code, ofCode] of Map.groupBy(findings, (finding) => finding.code)) {
    const notice = (note: string): Notice => ({
      type: "Warning",
      action: "Diagnose",
      reason: FINDINGS[code].reason,
      note,
    });
    const causes = [...Map.groupBy(ofCode, identityOf)];
    for (const [identity, same] of causes.slice(0, EVENTS_PER_REASON)) {
      const onNode = notice(`${abridge(same.map(sentenceOf), 3, "; ")}. Fix: ${same[0]?.fix}`);
      notices.set(identity, onNode);
      if (FINDINGS[code].isDeadPort)
        for (const onPod of forPod(onNode, same[0]?.pod)) notices.set(`${identity} pod`, onPod);
    }
    const rest = causes.slice(EVENTS_PER_REASON).flatMap(([, [first]]) => (first ? sentenceOf(first) : []));
    if (rest.length > 0)
      notices.set(code, notice(`${rest.length} more, which ledger doctor lists: ${abridge(rest, 3, "; ")}`));
  }
  return notices;
}

export function labelNotices(node?: ClusterNode): [string, Notice][] {
  const note = node && whyLabelIsIgnored(node);
  return note ? [[note, { type: "Warning", action: "SetMode", reason: "InvalidModeLabel", note }]] : [];
}

export const changeNotices = (entries: JournalEntry[]): { notice: Notice; time: Date }[] => [
  ...noticesOf(lastingIn(entries, "remove", ["remove-failed", "put-back"]).filter(isRescue), "removed", {
    type: "Normal",
    action: "RemoveRules",
    reason: "StaleRulesRemoved",
  }),
  ...noticesOf(lastingIn(entries, "reorder", ["reorder-failed"]), "reordered", {
    type: "Normal",
    action: "ReorderRules",
    reason: "RulesReordered",
  }),
  // A Warning, because the port was dead until the repair, and no finding lasted long enough to report that.
  ...noticesOf(repairsIn(entries), "restored", { type: "Warning", action: "RepairRules", reason: "RulesRepaired" }),
  ...outageNotices(entries.flatMap((entry) => (entry.event === "outage-end" ? entry : []))),
];

function outageNotices(ends: EntryWithReason[]) {
  const kind = { type: "Normal", action: "Diagnose", reason: "HostPortOutageEnded" } as const;
  const sentence = (end: EntryWithReason) => [describeContainer(end), end.reason].filter(Boolean).join(": ");
  return summarised(ends, {
    one(end) {
      const onNode = { ...kind, note: sentence(end) };
      return [onNode, ...forPod(onNode, end.pod)];
    },
    rest: (rest) => ({
      ...kind,
      note: `${count(rest.length, "more outage")} ended: ${abridge(rest.map(sentence), 3, "; ")}`,
    }),
  });
}

/** Undefined while a dead port is too new to report. `doubt` is why the diagnosis may have missed a dead port. */
export function conditionOf(
  findings: Finding[],
  lasting: Finding[],
  doubt?: string,
  protection?: Protection,
): Condition | undefined {
  const isDeadPort = ({ code }: Finding) => FINDINGS[code].isDeadPort;
  const dead = lasting.filter(isDeadPort);
  if (dead[0])
    return { status: "True", reason: FINDINGS[dead[0].code].reason, message: abridge(dead.map(sentenceOf), 3, "; ") };
  if (findings.some(isDeadPort)) return undefined;
  if (doubt) return { status: "Unknown", reason: "NotChecked", message: doubt };
  if (protection?.state === "needless")
    return { status: "False", reason: "NothingToGuard", message: protection.reason };
  return { status: "False", reason: "NoHostPortProblem", message: "ledger found no live pod whose hostPort is dead" };
}

/** The changes of one kind that succeeded and were not taken back. `reversals` are the events that cancel a change. */
function lastingIn(
  entries: JournalEntry[],
  kind: ChangeEntry["event"],
  reversals: JournalEntry["event"][],
): ChangeEntry[] {
  const byOwner = new Map<string | undefined, ChangeEntry[]>();
  for (const entry of entries) {
    const ofOwner = byOwner.get(entry.id) ?? [];
    byOwner.set(entry.id, ofOwner);
    if (entry.event === kind && "forwards" in entry) ofOwner.push(entry);
    if (reversals.includes(entry.event)) ofOwner.pop();
  }
  return [...byOwner.values()].flat();
}

/** Whether the change removed rules, other than leftovers and rules that portmap was about to remove itself. */
const isRescue = (change: ChangeEntry) =>
  "cuts" in change && !change.routine && change.cause !== "unused" && change.cuts.length > 0;

/** The repairs of pods that succeeded. A resync of kube-proxy has no ID, and is left out. */
function repairsIn(entries: JournalEntry[]): EntryWithReason[] {
  const latest = new Map(
    entries.filter(({ event, id }) => id && event.startsWith("repair")).map((each) => [each.id, each]),
  );
  return [...latest.values()].flatMap((entry) => (entry.event === "repair" ? entry : []));
}

function noticesOf(changes: EntryWithReason[], verb: string, kind: Omit<Notice, "note">) {
  const portsOf = (change: EntryWithReason) => ("forwards" in change ? describePorts(change.forwards) : "");
  const describe = (change: EntryWithReason) =>
    [describeContainer(change) || "an unknown pod", portsOf(change)].filter(Boolean).join(" for ");
  const undoOf = (change: EntryWithReason) => {
    const key = "forwards" in change && undoKeyOf(change);
    return key ? `. To take it back: ledger undo ${change.id ? shortId(key) : key}` : "";
  };
  return summarised(changes, {
    one: (change) => [
      {
        ...kind,
        note: `${change.trigger} ${verb} the rules of ${describe(change)}: ${change.reason}${undoOf(change)}`,
      },
    ],
    rest: (rest) => ({
      ...kind,
      note: `ledger ${verb} the rules of ${count(rest.length, "more pod")}: ${abridge(rest.map(describe), 8, "; ")}`,
    }),
  });
}

/** The notices of the first few entries, and one for the rest. */
function summarised(
  entries: EntryWithReason[],
  { one, rest }: { one(entry: EntryWithReason): Notice[]; rest(entries: EntryWithReason[]): Notice },
) {
  const timeOf = ({ time }: EntryWithReason) => new Date(Date.parse(time) || Date.now());
  const others = entries.slice(EVENTS_PER_REASON);
  return [
    ...entries
      .slice(0, EVENTS_PER_REASON)
      .flatMap((entry) => one(entry).map((notice) => ({ notice, time: timeOf(entry) }))),
    ...others.slice(-1).map((last) => ({ notice: rest(others), time: timeOf(last) })),
  ];
}
