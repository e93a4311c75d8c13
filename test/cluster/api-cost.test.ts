import { expect, test } from "vitest";
import manifest from "../../package.json";
import { sleep } from "../../src/host/clock.ts";
import { useApiServer } from "../support/api-server.ts";
import { useCluster } from "../support/cluster.ts";
import { useNode } from "../support/fixture.ts";
import { startKubeProxy } from "../support/kube-proxy.ts";
import { IMAGE, operatorOf } from "../support/operator.ts";
import { BINARIES } from "../support/paths.ts";
import { eventually } from "../support/processes.ts";
import { imageOf } from "../support/releases.ts";
import { nodeOf } from "../support/service-shapes.ts";
import { objectsFor } from "../support/services.ts";
import { reportFigures, sized } from "../support/sizes.ts";
import { afterRounds, fetchFrom, sampleOf } from "../support/watch.ts";

const SERVICES = sized(60, 1500);
const ENDPOINTS = sized(560, 14_000);
const CHANGES = sized(50, 300);
/** The two frame their streams differently. */
const FRAMING = 1.05;

/** By program, the bytes that its open connections to the API server have received. */
async function received(node) {
  const totals = { ledger: 0, "kube-proxy": 0 };
  for (const [, program, bytes] of (await node.must(["ss", "-HtipO", "dport = :6443"])).matchAll(
    /users:\(\("([\w-]+).*bytes_received:(\d+)/g,
  ))
    totals[program] += Number(bytes);
  return totals;
}

test("following the Services takes no more from the API server than kube-proxy does", {
  timeout: 1_200_000,
}, async () => {
  const { apply, kubectl, connect, kubeconfig } = await useApiServer();
  const objects = objectsFor(SERVICES + 2, ENDPOINTS);
  // The first two have addresses that the server keeps for itself.
  const services = objects.services.slice(2);
  const slices = objects.endpointslices.slice(2);
  const send = (verb, items) =>
    kubectl([verb, "--filename=-"], { input: JSON.stringify({ apiVersion: "v1", kind: "List", items }) });
  await apply(nodeOf("here"));
  await send("create", [...services, ...slices]);
  const node = await connect(await useNode());
  await startKubeProxy(node, { kubeconfig, name: "here", mode: "nftables" });
  node.start([
    node.binary,
    "watch",
    "--check-services",
    "--listen=127.0.0.1:9659",
    `--kubeconfig=${kubeconfig}`,
    "--node-name=here",
  ]);
  const checked = async () => sampleOf(await fetchFrom(node, "/metrics"), "ledger_services_checked");
  await expect.poll(checked, { timeout: 180_000, interval: 500 }).toBe(SERVICES + 1);
  const atStart = await received(node);

  const changed = slices.slice(0, CHANGES);
  for (const { endpoints } of changed) endpoints[0].conditions.ready = false;
  await send("replace", changed);
  const last = `${changed.at(-1).endpoints[0].addresses[0]}:8080`;
  await eventually(
    "kube-proxy has had the changes",
    async () => !(await node.must(["nft", "list", "ruleset"])).includes(last),
    120,
  );
  const atEnd = await received(node);
  const [ours, theirs] = ["ledger", "kube-proxy"].map((program) => atEnd[program] - atStart[program]);
  reportFigures(
    `bytes at start: ${JSON.stringify(atStart)}; for ${CHANGES} changes: ledger ${ours}, kube-proxy ${theirs}`,
  );
  expect([ours > theirs / 2, ours <= FRAMING * theirs], `${ours} against ${theirs}`).toEqual([true, true]);
});

const FLEET_SIZES = [sized(3, 10), sized(20, 100)];

test("a rollout costs a pod the same in a larger fleet, and a healthy node writes nothing", {
  timeout: 1_200_000,
}, async () => {
  const { archive } = await imageOf(BINARIES.bun, manifest.version);
  const cluster = await useCluster({ installed: false, modes: ["iptables"] });
  const {
    workers: [worker],
    apply,
    requestsOfLedger,
  } = cluster;
  const { inSystem, ledgerPods, upgrade, rollOut, status, podOn } = operatorOf(cluster);
  await worker.containerd.load(archive, IMAGE);
  await rollOut({ interval: "1s", minReadySeconds: 0, maxUnavailable: "100%", nodeCondition: true });
  // The kubelet and kube-proxy do not use the API's cluster IP.
  const counter = "chain in { type filter hook input priority 0; ct original ip daddr 10.96.0.1 counter; }";
  await worker.must(["nft", `table ip test { ${counter}; }`]);
  const bytes = async () => Number(/bytes (\d+)/.exec(await worker.must(["nft", "list table ip test"]))[1]);

  async function costOf(action) {
    const [bytesBefore, requestsBefore] = [await bytes(), requestsOfLedger().length];
    await action();
    await afterRounds(worker, 3);
    return { bytes: (await bytes()) - bytesBefore, requests: requestsOfLedger().slice(requestsBefore) };
  }

  /** No kubelet serves the other Nodes, so this ends their pods, one by one. Each changes the DaemonSet's status. */
  async function rollOutTo(size) {
    const [before, others] = [
      await podOn(worker),
      (await ledgerPods()).filter(({ spec }) => spec.nodeName !== worker.name),
    ];
    expect([(await upgrade({ podAnnotations: { size: `${size}` } })).status, others.length]).toEqual([0, size - 1]);
    for (const { metadata } of others) await inSystem("delete", "pod", metadata.name, "--force", "--ignore-not-found");
    const isReplaced = ({ state, pod }) => state === "healthy" && !pod.endsWith(before);
    await eventually("the real node's pod is replaced", async () => isReplaced((await status())[worker.name]), 90);
  }

  const costs = [];
  for (const size of FLEET_SIZES) {
    const labels = { "kubernetes.io/os": "linux" };
    await apply(
      ...Array.from({ length: size - 1 }, (_, index) => ({
        apiVersion: "v1",
        kind: "Node",
        metadata: { name: `far-${index}`, labels },
      })),
    );
    await eventually("each Node has a pod", async () => (await ledgerPods()).length === size, 120);
    costs.push(await costOf(() => rollOutTo(size)));
    reportFigures(
      `a rollout on ${size} nodes, for one node: ${costs.at(-1).bytes} bytes, and ${costs.at(-1).requests}`,
    );
  }
  const [small, large] = costs;
  // A kubelet's update of the Node, or the renewal of a watch, may fall into either.
  expect(
    [small.bytes > 10_000, large.bytes - small.bytes < 30_000, large.requests.length - small.requests.length <= 3],
    JSON.stringify(costs),
  ).toEqual([true, true, true]);

  const atRest = await costOf(() => sleep(sized(10_000, 600_000)));
  reportFigures(`at rest: ${atRest.bytes} bytes, and ${atRest.requests}`);
  expect(atRest.requests.filter((request) => !/^(list|watch) /.test(request))).toEqual([]);
});
