import { expect, test } from "vitest";
import { nodePortService, useCluster, webDaemonSet } from "../support/cluster.ts";
import { eventually } from "../support/processes.ts";

test("doctor passes healthy workers in both kube-proxy modes, and never says that a port which a NodePort has reaches its pod", {
  timeout: 600_000,
}, async () => {
  const { workers, apply } = await useCluster();
  await apply(webDaemonSet("ingress", 30_080), webDaemonSet("shop"), nodePortService("shop", 30_081));
  for (const worker of workers) {
    await worker.untilAnswers(30_080, "ingress");
    await worker.untilAnswers(30_081, "shop");
    expect(await worker.json("doctor")).toMatchObject({ findings: [], notes: [], unchecked: [] });
    expect((await worker.ledger("explain", "30081")).stdout).toContain(
      "30081/tcp is taken by kube-proxy's Service default/shop",
    );
  }

  await apply(nodePortService("shop", 30_080));
  const [onIptables, onNftables] = workers;
  await onIptables.untilAnswers(30_080, "shop");
  expect((await onIptables.json("doctor")).findings).toMatchObject([
    { code: "intercepted", message: expect.stringContaining("default/shop") },
  ]);
  // There the two chains have one priority.
  await eventually("kube-proxy has moved the port", () => onNftables.isSilent(30_081));
  expect(await onNftables.json("doctor")).toMatchObject({
    findings: [],
    notes: [{ code: "cannot-tell", message: expect.stringContaining("kube-proxy") }],
  });
});
