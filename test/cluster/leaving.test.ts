// Helm's off switch, and each way of leaving. Commands are run as NOTES and the runbook print them.

import { expect, test } from "vitest";
import manifest from "../../package.json";
import { useCluster, webDaemonSet } from "../support/cluster.ts";
import { CONFLIST, DATA_DIR } from "../support/node.ts";
import { commandIn, IMAGE, loseDel, operatorOf, PLUGIN, runbookCommand } from "../support/operator.ts";
import { BINARIES, CHART } from "../support/paths.ts";
import { eventually, succeed } from "../support/processes.ts";
import { imageOf } from "../support/releases.ts";
import { isSoak } from "../support/sizes.ts";
import { ageHeartbeat } from "../support/watch.ts";

const within = (seconds) => ({ timeout: seconds * 1000, interval: 500 });

test("a fleet is switched off and left in each way, also with a node that is down", {
  timeout: 1_200_000,
}, async () => {
  const { archive } = await imageOf(BINARIES.bun, manifest.version);
  const cluster = await useCluster({ installed: false, modes: ["iptables", "nftables", "iptables"] });
  const { workers, kubectl, apply } = cluster;
  const [canary, other, failing] = workers;
  const operator = operatorOf(cluster);
  const { inSystem, release, rollOut, paste, podOn, ledgerPods, conditionOf, events, status } = operator;
  for (const { containerd } of workers) await containerd.load(archive, IMAGE);
  const originals = new Map(workers.map((worker) => [worker, worker.read(CONFLIST)]));
  /** `gone` only if the conflist is as it was, byte for byte, and the binary has gone too. */
  const stateOf = (worker) =>
    worker.read(CONFLIST) === originals.get(worker) && !worker.exists(PLUGIN)
      ? "gone"
      : JSON.parse(worker.read(CONFLIST)).plugins[2]?.mode;
  const expectStates = (seconds, ...states) => expect.poll(() => workers.map(stateOf), within(seconds)).toEqual(states);
  const conditions = () => Promise.all(workers.map(async (worker) => (await conditionOf(worker))?.status));
  const noted = async (pattern) => commandIn(await succeed(release("get", "notes", "ledger")), pattern);
  /** The oldest, where two overlap. */
  const watchOn = async (worker) => (await worker.run(["pgrep", "-of", "/ledger watch --"])).stdout.trim() || undefined;

  await apply(webDaemonSet("ingress", 80), webDaemonSet("steady", 81));
  for (const worker of workers) await worker.untilAnswers(80, "ingress");
  for (const worker of workers) await worker.untilAnswers(81, "steady");
  const probes = [other, failing].map((worker) => worker.keepProbing({ 81: "steady" }));

  // With default values, one command names the node whose port is dead, and why.
  await loseDel(cluster, operator, canary);
  await kubectl(["label", "node", canary.name, "ledger=canary"]);
  await rollOut({ nodeSelector: { ledger: "canary" }, minReadySeconds: 0 });
  const troubles = async () => (await status())[canary.name].troubles.map(({ reason }) => reason);
  await expect
    .poll(troubles, within(60))
    .toEqual([expect.stringMatching(/^shadowed: default.ingress.*80.tcp is blocked/)]);
  await expect(paste(await noted(/ledger status/))).rejects.toThrow("80/tcp is blocked");

  // Enforcing keeps the canary's selector, or is refused.
  expect(await release("upgrade", "ledger", CHART, "--set", "mode=enforce")).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/drop the nodeSelector ledger in one step.*--reuse-values/),
  });
  await succeed(release("upgrade", "ledger", CHART, "--reuse-values", "--set", "mode=enforce"));
  await paste(await noted(/rollout status/));
  await expectStates(60, "enforce", "gone", "gone");
  await expect.poll(troubles, within(60)).toEqual([]);
  const canaryRevision = `${JSON.parse(await succeed(release("status", "ledger", "--output=json"))).version}`;

  // A flushed nat table leaves a trace.
  await canary.must(["iptables", "-t", "nat", "-F", "CNI-HOSTPORT-DNAT"]);
  await expect
    .poll(async () => (await events("RulesRepaired")).map(({ message }) => message).sort(), within(90))
    .toEqual([expect.stringMatching(/default.ingress/), expect.stringMatching(/default.steady/)]);
  expect(await inSystem("exec", await podOn(canary), "--", "ledger", "metrics")).toContain("ledger_repaired_total 2");

  // A rollback to the canary uninstalls the others, and takes the condition off every Node.
  await rollOut({ mode: "enforce", nodeSelector: undefined, nodeCondition: true, maxUnavailable: "100%" });
  await expect.poll(conditions, within(60)).toEqual(["False", "False", "False"]);
  await succeed(release("rollback", "ledger", canaryRevision));
  await expectStates(60, "enforce", "gone", "gone");
  await expect.poll(conditions, within(60)).toEqual([undefined, undefined, undefined]);

  // So does an affinity that leaves a node out, or a label that is taken off.
  await rollOut({});
  const matchExpressions = [{ key: "ledger", operator: "NotIn", values: ["off"] }];
  await kubectl(["label", "node", other.name, "ledger=off"]);
  await rollOut({
    affinity: {
      nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [{ matchExpressions }] } },
    },
  });
  await expectStates(60, "enforce", "gone", "enforce");
  await kubectl(["label", "node", failing.name, "ledger=off"]);
  await expectStates(60, "enforce", "gone", "gone");
  await expect.poll(conditions, within(60)).toEqual(["False", undefined, undefined]);
  await kubectl(["label", "nodes", "--all", "ledger-"]);
  await rollOut({ maxUnavailable: undefined });

  // The canary has been through upgrades. Nor does a deleted pod, a forced deletion or a shutdown uninstall it.
  async function untilReplaced(stop) {
    const before = await watchOn(canary);
    await stop();
    await eventually(
      "another watch has taken over",
      async () => ![before, undefined].includes(await watchOn(canary)),
      90,
    );
    await eventually(
      "it is ready",
      () => canary.must(["busybox", "wget", "-qO-", `http://${canary.address}:9659/readyz`]),
      90,
    );
  }
  await untilReplaced(async () => inSystem("delete", "pod", await podOn(canary)));
  await untilReplaced(async () => inSystem("delete", "pod", await podOn(canary), "--force", "--grace-period=0"));
  await untilReplaced(async () => {
    await canary.kubelet.stop();
    await canary.must(["kill", "-TERM", await watchOn(canary)]);
    await eventually("it has ended", async () => !(await watchOn(canary)));
    canary.kubelet.start();
  });
  await inSystem("rollout", "status", "daemonset/ledger", "--timeout=120s");
  expect([canary.events("uninstall"), stateOf(canary)]).toEqual([[], "enforce"]);

  // A node that is down stalls the rollout, and not the switch to report mode.
  await failing.kubelet.stop();
  await failing.must(["kill", "-KILL", await watchOn(failing)]);
  const isReady = async ({ name }) =>
    (await ledgerPods(`--field-selector=spec.nodeName=${name}`))[0].status.conditions.find(
      ({ type }) => type === "Ready",
    ).status;
  await expect.poll(() => isReady(failing), within(120)).toBe("False");
  expect((await status())[failing.name].state).toBe("down");
  const pods = () => Promise.all([canary, other].map(podOn));
  const before = await pods();
  await paste(runbookCommand(/--set mode=report/, "reference/chart.md"));
  await expectStates(120, "report", "report", "enforce");
  expect(await pods()).toEqual(before);
  const unhealed = await other.deadPod("dead", { ports: [82], recorded: false });
  await eventually("it only reports", () => other.events("would-remove").some(({ id }) => id === unhealed.id), 60);
  expect(await other.hasRules(unhealed)).toBe(true);

  // helm uninstall takes it off the running nodes, and the condition off all.
  await paste(runbookCommand(/^helm uninstall/));
  await expectStates(60, "gone", "gone", "enforce");
  expect(await conditions()).toEqual([undefined, undefined, undefined]);

  // The node that was down stops changing rules by itself. Only the soak waits the two minutes that this takes.
  if (!isSoak) ageHeartbeat(failing);
  await eventually("its entry has lapsed", async () => (await failing.findings()).includes("lapsed"), 150);
  failing.conflist = JSON.parse(failing.read(CONFLIST));
  await failing.deadPod("old", { ports: [83] });
  await failing.startPod("new", { ports: [83] });
  expect([await failing.isSilent(83), failing.events("remove")]).toEqual([true, []]);

  // The runbook finishes it, also where `default` allows no such pod.
  failing.kubelet.start();
  await kubectl(["label", "namespace", "default", "pod-security.kubernetes.io/enforce=baseline"]);
  await kubectl(["wait", "--for=condition=Ready", `node/${failing.name}`, "--timeout=120s"]);
  await expect
    .poll(async () => Object.values(await status()).map(({ node, state }) => `${node} ${state}`), within(90))
    .toEqual(["worker-3 missed", "worker-1 not-installed", "worker-2 not-installed"]);
  await paste(
    runbookCommand(/-- ledger uninstall/)
      .replace("NODE", failing.name)
      .replace(/REGISTRY\S+/, IMAGE),
  );
  await expectStates(60, "gone", "gone", "gone");
  await eventually("its pods are gone", async () => (await ledgerPods()).length === 0, 90);

  // A node without portmap is ready, and left alone.
  const bare = JSON.parse(originals.get(canary));
  canary.setConflist({ ...bare, plugins: bare.plugins.slice(0, 1) });
  originals.set(canary, canary.read(CONFLIST));
  await paste("kubectl apply --filename deploy/daemonset.yaml");
  await expectStates(120, "gone", "report", "report");
  await expect.poll(async () => (await status())[canary.name].state, within(60)).toBe("healthy");

  // A pod gets a data directory that was made anew. On a real node /var/lib is part of the read-only root, as it is made here.
  const stranded = await watchOn(other);
  await other.must([
    "nsenter",
    "--mount",
    "--target",
    stranded,
    "/bin/busybox",
    "mount",
    "-o",
    "remount,bind,ro",
    "/host/var/lib",
  ]);
  await eventually("it is deleted", () => other.must(["rm", "-r", "/var/lib/cni"]).then(() => true));
  await eventually("the next container has it", () => other.exists(`${DATA_DIR}/install/current.json`), 90);
  expect(await watchOn(other)).not.toBe(stranded);

  // A prune deletes in any order, here the account and its rights first.
  await inSystem("rollout", "status", "daemonset/ledger", "--timeout=120s");
  await inSystem("delete", "serviceaccount,role,rolebinding,clusterrolebinding", "ledger");
  await paste("kubectl delete --ignore-not-found --filename deploy/daemonset.yaml");
  await expectStates(60, "gone", "gone", "gone");
  await eventually("its pods are gone", async () => (await ledgerPods()).length === 0, 90);

  // A removal that is watched ends also where no pod can reach the API server.
  await other.must([other.binary, "install"]);
  await rollOut({ uninstall: true, nodeCondition: false, apiServer: { host: "127.0.0.1", port: 1 } });
  await paste(await noted(/helm uninstall/));
  expect([workers.map(stateOf), failing.exists(`${DATA_DIR}/journal.jsonl`)]).toEqual([["gone", "gone", "gone"], true]);

  for (const { probes: made, failures } of await Promise.all(probes.map((stop) => stop())))
    expect([made > 100, failures]).toEqual([true, []]);
});
