// The chart's values and upgrades. rollout.test.ts has the runbook, and leaving.test.ts the other ways of leaving.
// The operator uses helm and kubectl alone; only the faults reach into the nodes.

import { join } from "node:path";
import { expect, test } from "vitest";
import { isCopyOf } from "../../src/host/own-binary.ts";
import { useCluster, webDaemonSet } from "../support/cluster.ts";
import { CONFLIST } from "../support/node.ts";
import { IMAGE, loseDel, operatorOf, PLUGIN } from "../support/operator.ts";
import { BINARIES, ROOT } from "../support/paths.ts";
import { eventually, run, succeed } from "../support/processes.ts";
import { firstRelease, nextImage } from "../support/releases.ts";

test("a fleet is rescued, installed, enforced, upgraded and removed with helm and kubectl", {
  timeout: 1_200_000,
}, async () => {
  await succeed(run([process.execPath, join(ROOT, "build/image.ts")]));
  const next = await nextImage();
  const first = await firstRelease();
  const cluster = await useCluster({ installed: false });
  const { workers, kubectl, apply } = cluster;
  const [one, two] = workers;
  const operator = operatorOf(cluster);
  const { inSystem, release, rollOut, upgrade, events, conditionOf, podOn } = operator;
  for (const { containerd } of workers)
    for (const { archive, name } of [{ archive: join(ROOT, "build/dist/image.tar"), name: IMAGE }, next, first])
      await containerd.load(archive, name);
  const conflists = () => workers.map((worker) => worker.read(CONFLIST));
  const runs = (binary) => workers.map((worker) => isCopyOf(binary, worker.path(PLUGIN)));
  const originals = conflists();

  await apply(webDaemonSet("ingress", 80), webDaemonSet("steady", 81));
  for (const worker of workers)
    for (const [port, name] of [
      [80, "ingress"],
      [81, "steady"],
    ])
      await worker.untilAnswers(port, name);
  const probes = workers.map((worker) => worker.keepProbing({ 81: "steady" }));

  // A lost DEL kills port 80, and a node with nothing installed is rescued.
  await Promise.all(workers.map((worker) => loseDel(cluster, operator, worker)));
  expect([await one.isSilent(80), await two.isSilent(80)]).toEqual([true, true]);
  const debug = ["debug", `node/${two.name}`, "--attach", `--image=${IMAGE}`, "--profile=sysadmin"];
  await kubectl([...debug, "--", "ledger", "gc"]);
  await two.untilAnswers(80, "ingress");

  // A canary gets it alone.
  await kubectl(["label", "node", two.name, "ledger=canary"]);
  await rollOut({ nodeSelector: { ledger: "canary" }, minReadySeconds: 0 });
  expect(conflists().map((text) => text.includes('"report"'))).toEqual([false, true]);

  // With no values it reports, and changes no rule.
  const rules = async () => (await one.rules()).match(/.*CNI-.*/g);
  const before = await rules();
  await rollOut({ nodeSelector: undefined, minReadySeconds: undefined }, "--reset-values");
  await expect
    .poll(() => events("HostPortShadowed"), { timeout: 60_000, interval: 500 })
    .toMatchObject([
      {
        type: "Warning",
        involvedObject: { name: one.name },
        message: expect.stringMatching(/^default\/ingress-.*80\/tcp is blocked by a dead pod/),
      },
    ]);
  const affected = await kubectl(["get", "events", "--field-selector", "reportingComponent=ledger"]);
  expect(affected).toMatch(new RegExp(`HostPortShadowed +node/${one.name} `));
  expect(await kubectl(["describe", "node", one.name])).toContain("HostPortShadowed");
  await expect(inSystem("exec", await podOn(one), "--", "ledger", "doctor")).rejects.toThrow("shadowed: 80/tcp");
  expect(await inSystem("exec", await podOn(two), "--", "ledger", "doctor")).toMatch(
    /No findings.*Not checked: Services/s,
  );
  expect([await rules(), await one.isSilent(80)]).toEqual([before, true]);

  // The API server takes the series of a finding that lasts.
  await expect
    .poll(async () => (await events("HostPortShadowed"))[0].series?.count, { timeout: 120_000, interval: 1000 })
    .toBeGreaterThan(1);

  // The condition names the node, and a pod can change nothing else.
  await rollOut({ nodeCondition: true, minReadySeconds: 0 });
  const statuses = () => Promise.all(workers.map(async (worker) => (await conditionOf(worker))?.status));
  await expect.poll(statuses, { timeout: 60_000, interval: 500 }).toEqual(["True", "False"]);
  const token = await inSystem(
    "create",
    "token",
    "ledger",
    "--bound-object-kind=Pod",
    `--bound-object-name=${await podOn(one)}`,
  );
  const asPod = (...args) => kubectl([`--token=${token.trim()}`, ...args]);
  const condition = (type) => ({ status: { conditions: [{ type, status: "False", reason: "Forged" }] } });
  // With this token kubectl could not even read the Node, as its patch does first.
  const user = (await asPod("auth", "whoami", "--output=json").then(JSON.parse)).status.userInfo;
  await kubectl(["create", "clusterrole", "peek", "--verb=get", "--resource=nodes,nodes/status"]);
  await kubectl(["create", "clusterrolebinding", "peek", "--clusterrole=peek", `--user=${user.username}`]);
  const patch = ({ name }, body) =>
    asPod("patch", "node", name, "--subresource=status", "--dry-run=server", "--patch", JSON.stringify(body));
  await eventually("its own condition may be changed", () => patch(one, condition("HostPortProblem")));
  const report = { metadata: { annotations: { "cni-ledger/status": "{}" } } };
  await patch(one, report);
  await expect(patch(two, report)).rejects.toThrow("only the Node that its pod runs on");
  await expect(patch(two, condition("HostPortProblem"))).rejects.toThrow("only the Node that its pod runs on");
  for (const body of [
    condition("Ready"),
    { metadata: { labels: { "cni-ledger/mode": "enforce" } } },
    { metadata: { annotations: { forged: "" } } },
    { metadata: { annotations: null } },
    { status: { capacity: { pods: "1" } } },
  ])
    await expect(patch(one, body)).rejects.toThrow("only the condition HostPortProblem");
  await kubectl([
    "patch",
    "clusterrole",
    "peek",
    "--type=json",
    '--patch=[{"op":"add","path":"/rules/0/resources/-","value":"pods/status"}]',
  ]);
  const patchPod = async (worker, body) =>
    asPod(
      "-n",
      "kube-system",
      "patch",
      "pod",
      await podOn(worker),
      "--subresource=status",
      "--dry-run=server",
      "--patch",
      JSON.stringify(body),
    );
  await eventually("its own pod's condition may be changed", () => patchPod(one, condition("HostPortProblem")));
  await expect(patchPod(two, condition("HostPortProblem"))).rejects.toThrow("only its own pod");
  await expect(patchPod(one, { metadata: { labels: { forged: "" } } })).rejects.toThrow("only the condition");
  await kubectl(["delete", "clusterrolebinding", "peek"]);

  // Enforcing heals the port.
  await rollOut({ mode: "enforce" });
  await one.untilAnswers(80, "ingress");
  await expect.poll(statuses, { timeout: 60_000, interval: 500 }).toEqual(["False", "False"]);

  // The next lost DEL is healed, and shows in the Events and the log.
  const second = await loseDel(cluster, operator, two);
  await two.untilAnswers(80, "ingress");
  await expect
    .poll(
      async () =>
        (await events("StaleRulesRemoved")).map(({ involvedObject, message }) => `${involvedObject.name} ${message}`),
      { timeout: 60_000, interval: 500 },
    )
    .toEqual([
      expect.stringMatching(`^${one.name} .* for 80/tcp`),
      expect.stringMatching(`^${two.name} .*${second} for 80/tcp`),
    ]);
  const log = (await inSystem("logs", await podOn(two)))
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(log.filter(({ event }) => event === "remove")).toMatchObject([
    { node: two.name, pod: { name: second }, hostPorts: "80/tcp" },
  ]);
  expect(log.filter(({ event }) => event === "error")).toEqual([]);

  expect(await upgrade({}, "--set", "mode=enforc")).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/mode.*enforce/s),
  });

  // A release that cannot be installed stops at its first batch.
  for (const worker of workers) {
    await worker.must(["mount", "--bind", "/opt/cni/bin", "/opt/cni/bin"]);
    await worker.must(["mount", "-o", "remount,bind,ro", "/opt/cni/bin"]);
  }
  await succeed(upgrade({}, "--set", "image.tag=next"));
  const rolled = async () => (await operator.ledgerPods()).filter(({ spec }) => spec.containers[0].image === next.name);
  await eventually(
    "its pod says why",
    async () => /cannot put the plugin.*read-only/.test(await inSystem("logs", (await rolled())[0].metadata.name)),
    120,
  );
  await expect(inSystem("rollout", "status", "daemonset/ledger", "--timeout=15s")).rejects.toThrow("timed out");
  expect([await rolled(), runs(next.binary)]).toMatchObject([
    [{ status: { containerStatuses: [{ ready: false }] } }],
    [false, false],
  ]);
  for (const worker of workers) await worker.must(["umount", "/opt/cni/bin"]);
  await succeed(release("rollback", "ledger", "--wait"));
  await rollOut({}, "--set", "image.tag=next");
  expect(runs(next.binary)).toEqual([true, true]);

  async function expectRemoval() {
    await rollOut({}, "--set", "uninstall=true");
    await succeed(release("uninstall", "ledger", "--wait"));
    expect([conflists(), workers.map((worker) => worker.exists(PLUGIN)), await statuses()]).toEqual([
      originals,
      [false, false],
      [undefined, undefined],
    ]);
    await eventually("its pods are gone", async () => (await operator.ledgerPods()).length === 0, 90);
  }
  await expectRemoval();

  // The chart takes over the pods of the first release's DaemonSet.
  await kubectl(["apply", "--filename=-"], { input: first.daemonSet.replace("--mode=report", "--mode=enforce") });
  await eventually("it has installed", () => conflists().every((text) => text.includes('"enforce"')), 120);
  expect(runs(first.binary)).toEqual([true, true]);
  await inSystem("delete", "daemonset", "ledger", "--cascade=orphan");
  await inSystem("label", "pods", "--selector=app.kubernetes.io/name=ledger", "pod-template-generation-");
  await rollOut({}, "--take-ownership");
  expect(runs(BINARIES.bun)).toEqual([true, true]);
  await kubectl(["delete", "pods", "--selector=app=ingress"]);
  for (const worker of workers) await worker.untilAnswers(80, "ingress");
  await expectRemoval();

  for (const { probes: made, failures } of await Promise.all(probes.map((stop) => stop())))
    expect([made > 100, failures]).toEqual([true, []]);
});
