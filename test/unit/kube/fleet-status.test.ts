import { expect, test } from "vitest";
import { fleetLines } from "../../../src/cli/render/fleet.ts";
import { asText } from "../../../src/cli/render/layout.ts";
import { statusOfFleet } from "../../../src/kube/fleet-status.ts";

const NOON = "2026-03-02T12:00:00Z";
const ready = (status) => ({ conditions: [{ type: "Ready", status, lastTransitionTime: NOON }] });
const REPORT = {
  version: "0.3.0",
  mode: "enforce",
  because: "it may",
  sweptWithinSeconds: 240,
  deadPorts: [],
  faults: [],
};
const DEAD_PORT = {
  code: "shadowed",
  pod: { name: "web" },
  hostPorts: ["80/tcp"],
  since: NOON,
  reason: "it is blocked",
};
const UNPULLABLE = { ...ready("False"), containerStatuses: [{ state: { waiting: { reason: "ImagePullBackOff" } } }] };
const setWith = (spec) => ({ metadata: {}, spec: { template: { spec: { containers: [], ...spec } } } });

/** A healthy node with its pod, but for what is given. `null` leaves the report or the pod out. */
function nodeWith({ name = "n1", report = {}, text, pod = {}, status = ready("True"), label, taints }) {
  const annotation = text ?? (report && JSON.stringify({ ...REPORT, pod: `ledger-${name}`, ...report }));
  const metadata = { name, labels: { "cni-ledger/mode": label }, annotations: { "cni-ledger/status": annotation } };
  const own = {
    metadata: { namespace: "net", name: `ledger-${name}` },
    spec: { nodeName: name },
    status: ready("True"),
  };
  return { node: { metadata, spec: { taints }, status }, pods: pod ? [{ ...own, ...pod }] : [] };
}

function rowsOf(nodes, daemonSets = [setWith()]) {
  const made = nodes.map(nodeWith);
  return statusOfFleet({ nodes: made.map(({ node }) => node), pods: made.flatMap(({ pods }) => pods), daemonSets });
}

test.for([
  ["nothing is wrong", {}, "healthy"],
  ["its label agrees", { label: "enforce" }, "healthy"],
  ["a port is dead", { report: { deadPorts: [DEAD_PORT], unchecked: "x" } }, "dead-port"],
  ["its range is full", { report: { faults: ["range-full"] } }, "fault"],
  ["its kubelet is silent", { status: ready("Unknown") }, "down"],
  ["its image cannot be pulled", { pod: { status: UNPULLABLE } }, "lapsed"],
  ["it has lost its pod", { pod: null }, "lapsed"],
  ["its first image cannot be pulled", { report: null, pod: { status: UNPULLABLE } }, "not-ready"],
  ["its pod is not ready", { pod: { status: ready("False") } }, "not-ready"],
  ["its sweeps fail", { report: { lastSweep: NOON } }, "not-sweeping"],
  ["its chain takes no entry", { report: { unprotected: "Multus" } }, "unprotected"],
  ["its label is misspelt", { label: "off" }, "wrong-label"],
  ["it enforces against its label", { label: "report" }, "wrong-label"],
  ["a check cannot run", { report: { unchecked: "iptables" } }, "unchecked"],
  ["its report is an earlier pod's", { report: { pod: "ledger-old" } }, "unchecked"],
  ["its report is damaged", { text: "{" }, "unchecked"],
  ["its pod writes no report", { report: null }, "unchecked"],
  ["a taint has kept the next pod away", { pod: null, taints: [{ key: "db", effect: "NoSchedule" }] }, "missed"],
  [
    "a taint keeps ledger away",
    { report: null, pod: null, taints: [{ key: "db", effect: "NoSchedule" }] },
    "not-installed",
  ],
])("a node is in its state when %s", ([, node, state]) => expect(rowsOf([node])[0].state).toBe(state));

test("after an uninstall, the nodes that kept their report were missed, also while they are down", () => {
  const nodes = [
    { name: "clean", report: null, pod: null },
    { name: "back", pod: null },
    { name: "down", status: ready("Unknown") },
  ];
  expect(rowsOf(nodes, []).map(({ node, state }) => `${node} ${state}`)).toEqual([
    "back missed",
    "down missed",
    "clean not-installed",
  ]);
});

test("a report that is not current gives no mode and no dead ports", () => {
  const [row] = rowsOf([{ status: ready("Unknown"), report: { deadPorts: [DEAD_PORT] } }]);
  expect([row.version, row.mode, row.deadPorts]).toEqual(["0.3.0", undefined, []]);
});

test("trouble comes first, and healthy nodes are one line", () => {
  const healthy = Array.from({ length: 300 }, (_, index) => ({
    name: `n${index}`,
    report: { mode: index < 2 ? "report" : "enforce" },
  }));
  const rows = rowsOf([
    ...healthy,
    { name: "z", report: { deadPorts: [{ ...DEAD_PORT, reason: "it is \u001b[2J" }] } },
  ]);
  expect(asText(fleetLines(rows, Date.parse(NOON) + 75_000))).toBe(`\
NODE  STATE      VERSION  MODE     SWEPT         DEAD PORTS
z     dead-port  0.3.0    enforce  within 4 min  80/tcp for 1 min 15 s

z:
  shadowed: web: it is \\u001b[2J
  see: kubectl -n net exec ledger-z -- ledger doctor

Healthy: 300 of 301 nodes (2 with 0.3.0 in report mode, 298 with 0.3.0 in enforce mode).
`);
});
