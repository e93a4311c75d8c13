// The plain manifest in a namespace of its own and under other names, and the ways of leaving that this allows.

import { cpSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import manifest from "../../package.json";
import { useCluster } from "../support/cluster.ts";
import { useDirectory } from "../support/fixture.ts";
import { CONFLIST } from "../support/node.ts";
import { IMAGE, operatorOf, PLUGIN } from "../support/operator.ts";
import { BINARIES, ROOT } from "../support/paths.ts";
import { imageOf } from "../support/releases.ts";

const SOON = { timeout: 90_000, interval: 500 };

test("a renamed DaemonSet enforces and posts Events, and leaves with a NoSchedule taint or its namespace", {
  timeout: 600_000,
}, async () => {
  const { archive } = await imageOf(BINARIES.bun, manifest.version);
  const cluster = await useCluster({ installed: false });
  const { workers, kubectl } = cluster;
  const [kept, tainted] = workers;
  const { status, events, podOn } = operatorOf(cluster);
  for (const { containerd } of workers) await containerd.load(archive, IMAGE);
  const originals = workers.map((worker) => worker.read(CONFLIST));
  const areAsFound = () =>
    workers.map((worker, index) => worker.read(CONFLIST) === originals[index] && !worker.exists(PLUGIN));
  const states = async () =>
    [await status()].flatMap((rows) => workers.map(({ name }) => rows[name].mode ?? rows[name].state));

  const dir = useDirectory();
  cpSync(join(ROOT, "deploy/daemonset.yaml"), join(dir, "daemonset.yaml"));
  const edits = [
    { op: "replace", path: "/spec/template/spec/containers/0/args/1", value: "--mode=enforce" },
    { op: "remove", path: "/spec/template/spec/tolerations" },
    { op: "remove", path: "/spec/template/spec/priorityClassName" },
  ];
  const patches = [{ target: { kind: "DaemonSet" }, patch: JSON.stringify(edits) }];
  writeFileSync(
    join(dir, "kustomization.yaml"),
    JSON.stringify({ resources: ["daemonset.yaml"], namespace: "net", namePrefix: "my-", patches }),
  );
  await kubectl(["create", "namespace", "net"]);
  await kubectl(["apply", "--kustomize", dir]);
  await expect.poll(states, SOON).toEqual(["enforce", "enforce"]);
  await kept.deadPod("dead", { ports: [80], recorded: false });
  await expect.poll(() => events("StaleRulesRemoved"), SOON).toHaveLength(1);

  await kubectl(["taint", "node", tainted.name, "dedicated=db:NoSchedule"]);
  await tainted.deadPod("dead", { ports: [80], recorded: false });
  await expect.poll(() => events("StaleRulesRemoved"), SOON).toHaveLength(2);
  await kubectl(["--namespace=net", "delete", "pod", await podOn(tainted)]);
  expect([areAsFound(), await states()]).toEqual([
    [false, true],
    ["enforce", "not-installed"],
  ]);

  await kubectl(["delete", "namespace", "net"]);
  expect([areAsFound(), await states()]).toEqual([
    [true, true],
    ["not-installed", "not-installed"],
  ]);
});
