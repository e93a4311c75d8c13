// Prints the nodes of `ledger status`.

import { command } from "../../host/fix.ts";
import { abridge, count, describeDuration } from "../../host/text.ts";
import type { NodeRow } from "../../kube/fleet-status.ts";
import { REPORT_ANNOTATION } from "../../kube/nodes.ts";
import { indent, type Line, table, unfolded } from "./layout.ts";
import { firstOf } from "./text.ts";

export function fleetLines(rows: NodeRow[], nowMs: number, isVerbose = false): Line[] {
  const troubled = rows.filter(({ troubles }) => troubles.length > 0);
  const shown = isVerbose ? rows : troubled;
  const age = (time: string) => describeDuration((nowMs - Date.parse(time)) / 1000);

  function lastSweepOf({ lastSweep }: NodeRow): string {
    if (typeof lastSweep !== "object") return lastSweep ?? "";
    return "at" in lastSweep ? `${age(lastSweep.at)} ago` : `within ${describeDuration(lastSweep.withinSeconds)}`;
  }
  const deadPortsOf = ({ deadPorts }: NodeRow) =>
    abridge(
      deadPorts.map(({ hostPorts, since }) => `${abridge(hostPorts, 4) || "any"} for ${age(since)}`),
      3,
      "; ",
    );

  const cells = shown.map((row) => [
    row.node,
    row.state,
    row.version ?? "",
    row.mode ?? "",
    lastSweepOf(row),
    deadPortsOf(row),
  ]);
  return [
    ...(shown.length > 0 ? [table([["NODE", "STATE", "VERSION", "MODE", "SWEPT", "DEAD PORTS"], ...cells]), ""] : []),
    ...firstOf(troubled, isVerbose).flatMap((row) => (typeof row === "string" ? [row, ""] : [...detailsOf(row), ""])),
    summaryOf(rows),
  ];
}

function detailsOf(row: NodeRow): Line[] {
  const next = nextStepFor(row);
  return [`${row.node}:`, ...indent([...row.troubles.map(({ reason }) => reason), ...(next ? [unfolded(next)] : [])])];
}

function nextStepFor({ node, state, pod }: NodeRow): string | undefined {
  const [namespace, name] = pod?.split("/") ?? [];
  if (state === "missed")
    return `fix: run "ledger uninstall" on the node, then: ${command`kubectl annotate node ${node} ${`${REPORT_ANNOTATION}-`}`.fix}`;
  if (!namespace || !name || state === "down" || state === "wrong-label") return undefined;
  if (state === "lapsed") return `see: ${command`kubectl -n ${namespace} describe pod ${name}`.fix}`;
  if (state === "not-ready" || state === "not-sweeping")
    return `see: ${command`kubectl -n ${namespace} logs ${name}`.fix}`;
  return `see: ${command`kubectl -n ${namespace} exec ${name} -- ledger doctor`.fix}`;
}

function summaryOf(rows: NodeRow[]): string {
  const { healthy = [], "not-installed": without = [] } = Object.groupBy(rows, ({ state }) => state);
  if (without.length === rows.length) return `ledger is on none of the ${count(rows.length, "node")}.`;
  const kinds = [...Map.groupBy(healthy, ({ version, mode }) => `${version} in ${mode} mode`)].map(
    ([kind, same]) => `${same.length} with ${kind}`,
  );
  const rest = without.length > 0 ? ` ledger is not on ${count(without.length, "other node")}.` : "";
  return `Healthy: ${healthy.length} of ${count(rows.length - without.length, "node")}${kinds.length > 0 ? ` (${kinds.join(", ")})` : ""}.${rest}`;
}
