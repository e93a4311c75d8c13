import { expect, test } from "vitest";
import { useApiServer } from "../support/api-server.ts";
import { useNode } from "../support/fixture.ts";
import { startKubeProxy } from "../support/kube-proxy.ts";
import { eventually } from "../support/processes.ts";
import { nodeOf } from "../support/service-shapes.ts";
import { objectsFor } from "../support/services.ts";
import { reportFigures, sized } from "../support/sizes.ts";
import { fetchFrom, sampleOf } from "../support/watch.ts";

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
