// Decides each node's state from its Node, its pod and its report. A report counts as current only while the pod that
// wrote it is ready, because a pod that cannot deliver its report becomes unready.

import { describePod } from "../cni/names.ts";
import { MODE_LABEL, type Mode } from "../cni/settings.ts";
import { attempt, okValue } from "../host/failure.ts";
import { decode } from "../host/schema.ts";
import { type DaemonSet, purposeOf, whyUnwanted } from "./daemonset.ts";
import type { Fleet, OwnPod } from "./fleet.ts";
import {
  type ClusterNode,
  conditionIn,
  isReady,
  modeLabelOf,
  type NodeReport,
  nodeReport,
  reportTextOf,
  whyLabelIsIgnored,
} from "./nodes.ts";

/** The most severe first. All but the last two are trouble. */
export const NODE_STATES = [
  "dead-port",
  "fault",
  "down",
  "lapsed",
  "missed",
  "not-ready",
  "not-sweeping",
  "unprotected",
  "wrong-label",
  "unchecked",
  "healthy",
  "not-installed",
] as const;
export type NodeState = (typeof NODE_STATES)[number];

export interface NodeRow {
  node: string;
  state: NodeState;
  /** Every trouble of the node, the most severe first. */
  troubles: Trouble[];
  /** As `namespace/name`. */
  pod?: string;
  /** Of the last report. `mode` is absent if that report is not current. */
  version?: string;
  mode?: Mode;
  because?: string;
  /** A healthy node does not report each sweep, so for that only an upper bound is known. */
  lastSweep?: { withinSeconds: number } | { at: string } | "never";
  deadPorts: NodeReport["deadPorts"];
}

interface Trouble {
  state: NodeState;
  reason: string;
}

export function statusOfFleet({ nodes, pods, daemonSets }: Fleet): NodeRow[] {
  const podsOn = Map.groupBy(pods, ({ spec }) => spec.nodeName);
  const rank = ({ state }: NodeRow) => NODE_STATES.indexOf(state);
  return nodes
    .map((node) => {
      const own = podsOn.get(node.metadata.name) ?? [];
      return rowOf(node, own.find(({ metadata }) => !metadata.deletionTimestamp) ?? own[0], daemonSets);
    })
    .sort((a, b) => rank(a) - rank(b) || a.node.localeCompare(b.node, "en", { numeric: true }));
}

function rowOf(node: ClusterNode, pod: OwnPod | undefined, daemonSets: DaemonSet[]): NodeRow {
  const text = reportTextOf(node);
  const report = text ? okValue(attempt(() => decode(nodeReport, text))) : undefined;
  const isWanted = daemonSets.some(
    (set) =>
      !set.metadata.deletionTimestamp && purposeOf(set) !== "uninstall" && !whyUnwanted(set, node, { byNewPod: !pod }),
  );
  const row = { node: node.metadata.name, pod: pod && describePod(pod.metadata), version: report?.version };
  if (!text && !isWanted && (!pod || isReady(pod)))
    return { ...row, state: "not-installed", troubles: [], deadPorts: [] };

  const silence = whySilent(node, pod, { isWanted, isInstalled: text !== undefined, report });
  const current = silence ? undefined : report;
  const ignored = whyLabelIsIgnored(node);
  const troubles = [
    ...(silence ? [silence] : []),
    ...(current ? troublesIn(current, modeLabelOf(node)) : []),
    ...(ignored ? [{ state: "wrong-label", reason: ignored } as const] : []),
  ].sort((a, b) => NODE_STATES.indexOf(a.state) - NODE_STATES.indexOf(b.state));
  return {
    ...row,
    state: troubles[0]?.state ?? "healthy",
    troubles,
    mode: current?.mode,
    because: current?.because,
    lastSweep: current ? lastSweepIn(current) : undefined,
    deadPorts: current?.deadPorts ?? [],
  };
}

/** Why the node has no current report. */
function whySilent(
  node: ClusterNode,
  pod: OwnPod | undefined,
  { isWanted, isInstalled, report }: { isWanted: boolean; isInstalled: boolean; report?: NodeReport },
): Trouble | undefined {
  const since = (object: ClusterNode | OwnPod) => {
    const time = conditionIn(object, "Ready")?.lastTransitionTime;
    return time ? ` since ${time}` : "";
  };
  const down = isReady(node) ? undefined : `the Node has not been ready${since(node)}`;
  if (!isWanted && isInstalled && (down || !pod))
    return { state: "missed", reason: ["no pod has confirmed the uninstall", down ?? []].flat().join(", and ") };
  if (down) return { state: "down", reason: down };

  const { reason, message } = pod?.status.containerStatuses?.[0]?.state.waiting ?? {};
  if (!pod || (reason && reason !== "ContainerCreating")) {
    const cause = pod ? `its pod does not run: ${[reason, message ?? []].flat().join(", ")}` : "it has no pod";
    return { state: isInstalled ? "lapsed" : "not-ready", reason: cause };
  }
  if (pod.metadata.deletionTimestamp) return { state: "not-ready", reason: "its pod is stopping" };
  if (!isReady(pod)) {
    const cause = report?.pod === pod.metadata.name ? report.unprotected : undefined;
    return { state: "not-ready", reason: `its pod has not been ready${since(pod)}${cause ? `: ${cause}` : ""}` };
  }
  if (report?.pod === pod.metadata.name) return undefined;
  return {
    state: "unchecked",
    reason: "its pod writes no report, which needs ledger 0.3, Kubernetes 1.30 and podCondition",
  };
}

function troublesIn(report: NodeReport, label?: Mode | "unset"): Trouble[] {
  const { deadPorts, faults, lastSweep, unprotected, unchecked, mode, because } = report;
  const reasons: [NodeState, string | undefined | false][] = [
    ...deadPorts.map(({ code, pod, reason }): [NodeState, string] => [
      "dead-port",
      [code, pod ? describePod(pod) : [], reason].flat().join(": "),
    ]),
    ["fault", faults.length > 0 && `doctor finds ${faults.join(", ")}`],
    ["not-sweeping", lastSweep !== undefined && "its sweeps end in errors"],
    ["unprotected", unprotected],
    [
      "wrong-label",
      label &&
        label !== "unset" &&
        label !== mode &&
        `${MODE_LABEL} is ${label}, but the mode is ${mode}, because ${because}`,
    ],
    ["unchecked", unchecked],
  ];
  return reasons.flatMap(([state, reason]) => (reason ? { state, reason } : []));
}

function lastSweepIn({ lastSweep, sweptWithinSeconds }: NodeReport): NodeRow["lastSweep"] {
  if (lastSweep === undefined) return { withinSeconds: sweptWithinSeconds };
  return lastSweep === "never" ? lastSweep : { at: lastSweep };
}
