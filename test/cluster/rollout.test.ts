// docs/rollout.md, with each command run as it is printed, on a fleet that has the latest release.

import { writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import manifest from "../../package.json";
import { useCluster, webDaemonSet } from "../support/cluster.ts";
import { CONFLIST } from "../support/node.ts";
import { IMAGE, loseDel, operatorOf, runbookCommand, textOf } from "../support/operator.ts";
import { BINARIES } from "../support/paths.ts";
import { eventually, succeed } from "../support/processes.ts";
import { imageOf, latestRelease } from "../support/releases.ts";

const within = (seconds) => ({ timeout: seconds * 1000, interval: 500 });

test("a fleet is upgraded, seen, switched and left as the runbook says", { timeout: 1_200_000 }, async () => {
  const [{ archive }, latest] = [await imageOf(BINARIES.bun, manifest.version), await latestRelease()];
  const cluster = await useCluster({ installed: false });
  const { workers, kubectl, apply } = cluster;
  const [one, two] = workers;
  const operator = operatorOf(cluster);
  const { inSystem, release, paste, tryToPaste, podOn, events, status } = operator;
  for (const { containerd } of workers) {
    await containerd.load(archive, IMAGE);
    await containerd.load(latest.archive, latest.name);
  }
  const originals = workers.map((worker) => worker.read(CONFLIST));

  const notRun = new Set(textOf("rollout.md").match(/^(helm|kubectl|ledger) .*/gm));
  const filledIn = (text, { name } = one) => text.replace("NODE", name).replace("REGISTRY", "localhost");
  function follow(pattern, worker, run = paste) {
    notRun.delete(runbookCommand(pattern));
    return run(filledIn(runbookCommand(pattern), worker));
  }
  const values = filledIn(/(?<=```yaml\n)[^`]+/.exec(textOf("rollout.md"))[0]);
  const rollOut = (mode, more = "") => {
    writeFileSync(operator.file, `${values.replace("report", mode)}minReadySeconds: 0\n${more}`);
    return follow(/^helm upgrade/);
  };
  const rows = async (field) =>
    Object.values(await status())
      .sort((a, b) => a.node.localeCompare(b.node))
      .map((row) => row[field]);
  const pods = () => Promise.all(workers.map(podOn));
  /** By real traffic. The plugin acts at the ADD, so this does not wait for a sweep. */
  let port = 1000;
  async function enforces(worker) {
    worker.conflist = JSON.parse(worker.read(CONFLIST));
    const dead = await worker.deadPod("dead", { ports: [++port], recorded: false });
    const next = await worker.startPod("next", { ports: [`${port}:80`] });
    const answers = (await worker.answer(port, { timeout: 3000 })) === "next";
    for (const pod of [dead, next]) await worker.cni("DEL", pod);
    await worker.kill(next);
    return answers;
  }

  await apply(webDaemonSet("ingress", 80), webDaemonSet("steady", 81));
  for (const worker of workers) await worker.untilAnswers(80, "ingress");
  for (const worker of workers) await worker.untilAnswers(81, "steady");
  const probes = workers.map((worker) => worker.keepProbing({ 81: "steady" }));
  expect(await tryToPaste("ledger status")).toMatchObject({ status: 3, stdout: "ledger is on none of the 2 nodes.\n" });

  await Promise.all(workers.map((worker) => loseDel(cluster, operator, worker)));
  await follow(/-- ledger gc/, two);
  await two.untilAnswers(80, "ingress");

  // The latest release's chart upgrades to this one. Its pods write no report, which is no all-clear.
  await succeed(release("install", "ledger", latest.chart, "--set", "minReadySeconds=0", "--wait"));
  expect(await rows("state")).toEqual(["unchecked", "unchecked"]);
  await rollOut("report");
  await expect.poll(() => rows("state"), within(60)).toEqual(["dead-port", "healthy"]);
  const printed = await follow(/^ledger status/, one, tryToPaste);
  expect(printed).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(
      /^NODE.*\nworker-1 +dead-port +\S+ +report +within.* 80.tcp for \d.*Healthy: 1 of 2 nodes/s,
    ),
  });
  await expect(paste(/(?<=see: ).*/.exec(printed.stdout)[0])).rejects.toThrow("shadowed: 80/tcp");
  expect((await tryToPaste("kubectl ledger status")).stdout).toContain("Healthy: 1 of 2 nodes");
  expect(await tryToPaste("kubectl ledger gc")).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("on one node"),
  });
  await paste(filledIn(runbookCommand(/ledger snapshot/, "reference/status.md")));
  expect((await tryToPaste("kubectl ledger doctor --snapshot node.json")).stdout).toContain("shadowed: 80/tcp");

  // The outage goes on through a restart of the pod, and ends when the label makes that node a canary.
  const [{ since }] = (await rows("deadPorts"))[0];
  await inSystem("delete", "pod", await podOn(one));
  await expect.poll(() => rows("deadPorts"), within(60)).toMatchObject([[{ since }], []]);
  const unreplaced = await pods();
  await follow(/mode=enforce/);
  await one.untilAnswers(80, "ingress");
  await expect.poll(() => rows("mode"), within(60)).toEqual(["enforce", "report"]);
  await expect.poll(() => events("HostPortOutageEnded", "Pod"), within(60)).toHaveLength(1);
  const [{ message, involvedObject }] = await events("HostPortOutageEnded", "Pod");
  const described = await kubectl(["describe", "pod", involvedObject.name]);
  expect(new Set(described.match(/HostPort\w+/g))).toEqual(new Set(["HostPortShadowed", "HostPortOutageEnded"]));
  expect(await follow(/get events/)).toMatch(/HostPortOutageEnded +node\/worker-1 .* 80.tcp ended after \d/);
  const undo = /ledger undo \w+$/.exec(message)[0].split(" ");
  expect(
    (await tryToPaste(`kubectl -n kube-system exec ${unreplaced[0]} -- ${undo.join(" ")} --dry-run`)).stdout,
  ).toMatch(/put back/i);
  expect([await enforces(one), await enforces(two), await pods()]).toEqual([true, false, unreplaced]);

  // The label is the off switch while Helm is busy with an upgrade that a node holds up.
  await rollOut("enforce");
  expect([await enforces(two), (await tryToPaste("ledger status")).status]).toEqual([true, 0]);
  await apply({ apiVersion: "v1", kind: "Node", metadata: { name: "z", labels: { "kubernetes.io/os": "linux" } } });
  await expect.poll(() => rows("state"), within(60)).toEqual(["healthy", "healthy", "down"]);
  const busy = rollOut("enforce", "podAnnotations: { round: second }");
  await eventually("the upgrade waits", async () =>
    (await succeed(release("status", "ledger"))).includes("pending-upgrade"),
  );
  const stalled = await pods();
  await follow(/--all --overwrite/);
  await expect.poll(() => rows("mode"), within(60)).toEqual(["report", "report", undefined]);
  expect([await enforces(one), await enforces(two), await pods()]).toEqual([false, false, stalled]);
  await follow(/mode-$/);
  await expect.poll(() => rows("mode"), within(60)).toEqual(["enforce", "enforce", undefined]);
  await kubectl(["delete", "node", "z"]);
  await inSystem("delete", "pods", "--force", "--field-selector=status.phase=Pending");
  await busy;

  // An image that cannot be pulled costs one node its pod. That node shows, also after the uninstall has missed it.
  await paste("kubectl -n kube-system set image daemonset/ledger ledger=localhost/ledger:misspelt");
  await expect.poll(async () => (await rows("state")).sort(), within(90)).toEqual(["healthy", "lapsed"]);
  const hit = workers[(await rows("state")).indexOf("lapsed")];
  // The Job needs an image that can be pulled, and has that of the last Helm upgrade.
  await follow(/^helm uninstall/);
  expect(await rows("state")).toEqual(workers.map((worker) => (worker === hit ? "missed" : "not-installed")));
  await follow(/-- ledger uninstall/, hit);
  await follow(/annotate/, hit);
  expect([workers.map((worker) => worker.read(CONFLIST)), (await tryToPaste("ledger status")).status]).toEqual([
    originals,
    3,
  ]);
  const kinds =
    "serviceaccounts,configmaps,roles,rolebindings,clusterroles,clusterrolebindings,jobs,validatingadmissionpolicies,validatingadmissionpolicybindings";
  expect(await kubectl(["get", kinds, "-A", "--selector=app.kubernetes.io/name=ledger", "--output=name"])).toBe("");

  expect([...notRun]).toEqual([]);
  for (const { probes: made, failures } of await Promise.all(probes.map((stop) => stop())))
    expect([made > 100, failures]).toEqual([true, []]);
});
