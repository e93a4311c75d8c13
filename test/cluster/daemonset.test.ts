import { readFileSync } from "node:fs";
import { join } from "node:path";
import { loadAll } from "js-yaml";
import { expect, test } from "vitest";
import { startContainerd } from "../support/containerd.ts";
import { useNode } from "../support/fixture.ts";
import { startKubelet } from "../support/kubelet.ts";
import { CONFLIST } from "../support/node.ts";
import { giveCniToOthers } from "../support/owners.ts";
import { ROOT } from "../support/paths.ts";
import { eventually } from "../support/processes.ts";
import { imageOf } from "../support/releases.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const daemonSetIn = (text) => loadAll(text).find(({ kind }) => kind === "DaemonSet");

test("the DaemonSet's pod reports a stale port, heals it once enforcing, and never uninstalls", async () => {
  const node = await useNode({ containers: true, installed: false });
  // This kubelet has no API server, and a static pod no service account.
  const { serviceAccountName, ...spec } = daemonSetIn(readFileSync(join(ROOT, "deploy/daemonset.yaml"), "utf8")).spec
    .template.spec;
  const [container] = spec.containers;
  container.args = container.args.filter((arg) => !/^--(events|daemon-set|pod-condition|node-report)/.test(arg));
  const containerd = await startContainerd(node);
  const { archive, name } = await imageOf(node.binary, container.image.split(":")[1]);
  await containerd.load(archive, name);

  // Neither is recorded, the successor runs as another user, and a third namespace has no process: each needs a capability.
  const old = await node.deadPod("old", { ports: [80] });
  const successor = await node.sandbox("new", { ports: ["80:8080"] });
  await node.cni("ADD", successor);
  node.write("/run/www/index.html", "new");
  node.start([
    "nsenter",
    `--net=${successor.netns}`,
    "--setuid=65534",
    "--setgid=65534",
    "busybox",
    "httpd",
    "-f",
    "-p",
    "8080",
    "-h",
    "/run/www",
  ]);
  await node.sandbox("idle");

  await giveCniToOthers(node);
  const kubelet = startKubelet(node);
  kubelet.apply("ledger", spec);
  const logged = (event) => node.journal().some((entry) => entry.event === event && entry.id === old.id);
  await eventually("it has reported the stale rule", () => logged("would-remove"), 90);
  expect(await node.isSilent(80)).toBe(true);
  expect(JSON.parse(node.read(CONFLIST)).plugins[2]).toMatchObject({ type: "ledger", mode: "report" });

  container.args = container.args.map((arg) => arg.replace("--mode=report", "--mode=enforce"));
  kubelet.apply("ledger", spec);
  await eventually("it has removed the stale rule", () => logged("remove"), 90);
  await eventually("the port is healed", async () => (await node.answer(80, { timeout: 300 })) === "new");
  const scrape = () => node.must(["busybox", "wget", "-qO-", `http://${NODE_ADDRESS.ipv4}:9659/metrics`]);
  await eventually("its checks have all run", async () => (await scrape()).includes("ledger_unchecked 0"));
  expect(await scrape()).toMatch(/ledger_removed_total 1\n.*ledger_errors_total 0\n/s);

  kubelet.delete("ledger");
  await eventually(
    "the pod has stopped",
    async () => (await containerd.list()).every(({ state }) => state !== "running"),
    60,
  );
  expect([node.exists("/opt/cni/bin/ledger"), JSON.parse(node.read(CONFLIST)).plugins[2].mode]).toEqual([
    true,
    "enforce",
  ]);
});
