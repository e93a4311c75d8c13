// A DaemonSet's pod under faults that a real cluster gives only by chance. test/cluster/leaving.test.ts has the real one.

import { describe, expect, test } from "vitest";
import { startFakeApi } from "../support/fake-api.ts";
import { useNode } from "../support/fixture.ts";
import { CONFLIST, DATA_DIR } from "../support/node.ts";
import { conflistWith, stray } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";
import { afterRounds, ageHeartbeat, eventsOf, HEARTBEAT, LISTEN, probe, SOON } from "../support/watch.ts";

const BINARY = "/opt/cni/bin/ledger";

const daemonSetWith = (mode, spec = {}, generation = 1) => ({
  metadata: { namespace: "kube-system", name: "ledger", uid: "1", generation, resourceVersion: `${generation}` },
  spec: { template: { spec: { containers: [{ command: ["ledger", "watch"], args: [`--mode=${mode}`] }], ...spec } } },
});

/** The objects of a release with these DaemonSets. Each has its ConfigMap. */
const releaseOf = (...daemonsets) => ({ daemonsets, configmaps: daemonsets.map(({ metadata }) => ({ metadata })) });

const labelled = (mode) => ({ node: { metadata: { name: "n1", labels: { "cni-ledger/mode": mode } }, spec: {} } });

async function useDaemonSet(options = { installed: false }) {
  const node = await useNode(options);
  const api = await startFakeApi(node, { ...releaseOf(daemonSetWith("enforce")), ...labelled() });
  const entry = () => JSON.parse(node.read(CONFLIST)).plugins[2];
  async function startPod(...flags) {
    const args = ["--keep-installed", "--mode=enforce", "--interval=100ms", "--bin-dir=/opt/cni/bin", ...flags];
    const watch = node.start([node.binary, "watch", "--daemon-set=kube-system/ledger", ...args], {
      env: { ...api.podEnv, NODE_NAME: "n1" },
    });
    await afterRounds(node, 1);
    /** Returns the reason of its last uninstall. */
    async function stop(signal = "SIGTERM") {
      node.signal(watch, signal);
      await watch.exited;
      return eventsOf(watch).findLast(({ event }) => event === "uninstall")?.reason;
    }
    return { stop, events: () => eventsOf(watch) };
  }
  return { node, api, entry, startPod, original: node.read(CONFLIST) };
}

describe("a pod that is stopped", () => {
  test.for([
    ["its DaemonSet and its account went together", { ...releaseOf(), fault: 401 }],
    [
      "its DaemonSet is being deleted",
      {
        daemonsets: [
          { ...daemonSetWith("enforce"), metadata: { ...daemonSetWith("").metadata, deletionTimestamp: "now" } },
        ],
      },
    ],
  ])("uninstalls if %s", async ([, changes]) => {
    const { node, api, startPod, original } = await useDaemonSet();
    const pod = await startPod();
    api.set(changes);
    expect(await pod.stop()).toBe("the entry is gone, and so is the binary");
    expect([node.read(CONFLIST), node.exists(BINARY)]).toEqual([original, false]);
  });

  test.for([
    ["it is refused, as after a forced deletion", { fault: 401 }],
    ["the API server hangs", { fault: "hang", cutsWatches: true }],
    ["a proxy answers 404", { fault: 404, cutsWatches: true }],
    [
      "the selector has changed and its Node cannot be read",
      {
        daemonsets: [daemonSetWith("enforce", { nodeSelector: { ledger: "canary" } }, 2)],
        fault: 500,
        faultAt: "/nodes",
      },
    ],
  ])("stays installed if %s", async ([, changes]) => {
    const { node, api, entry, startPod } = await useDaemonSet();
    const pod = await startPod();
    api.set(changes);
    await pod.stop();
    expect([entry().mode, node.exists(BINARY), node.exists(HEARTBEAT)]).toEqual(["enforce", true, true]);
  });

  test("gives back an entry that was there before it, and keeps the binary for that", async () => {
    const { node, api, entry, startPod } = await useDaemonSet({ ledger: { mode: "report", graceSeconds: 7 } });
    const found = entry();
    await (await startPod("--all")).stop();
    expect(entry()).toEqual({ ...found, mode: "enforce", collectAll: true, requireWatch: true });
    // A key goes with its flag, as after a rollback.
    const pod = await startPod();
    expect(entry()).toEqual({ ...found, mode: "enforce", requireWatch: true });
    api.set({ daemonsets: [] });
    await pod.stop();
    expect([entry(), node.exists(BINARY)]).toEqual([found, true]);
  });

  test("takes out the unmarked entry of an earlier release's DaemonSet as its own", async () => {
    const { node, api, startPod, original } = await useDaemonSet();
    await node.must([node.binary, "install", "--bin-dir=/opt/cni/bin"]);
    const { byDaemonSet, ...released } = JSON.parse(node.read(`${DATA_DIR}/install/current.json`));
    node.write(`${DATA_DIR}/install/current.json`, JSON.stringify(released));
    const pod = await startPod();
    api.set({ daemonsets: [] });
    await pod.stop();
    expect([byDaemonSet, node.read(CONFLIST), node.exists(BINARY)]).toEqual([false, original, false]);
  });

  test("leaves another network's entry, and the binary that it needs", async () => {
    const { node, api, startPod, original } = await useDaemonSet();
    const pod = await startPod();
    const other = ["/etc/cni/net.d/20-other.conflist", JSON.stringify(conflistWith({ name: "other" }))];
    node.write(...other);
    api.set({ daemonsets: [] });
    expect(await pod.stop()).toContain("20-other.conflist names ledger");
    expect([node.read(CONFLIST), node.read(other[0]), node.exists(BINARY)]).toEqual([original, other[1], true]);
  });
});

test("a pod that enforces follows its DaemonSet to report mode, also through a restart without the API, and back", async () => {
  const { node, api, entry, startPod } = await useDaemonSet();
  const first = await startPod();
  node.conflist = JSON.parse(node.read(CONFLIST));
  api.set(releaseOf(daemonSetWith("report", {}, 2)));
  await expect.poll(() => entry().mode, SOON).toBe("report");
  await first.stop("SIGKILL");
  api.set({ fault: 503 });
  await startPod();

  // These calls have the entry that still enforces, as a runtime's does that has not reloaded.
  await node.deadPod("old", { ports: [80] });
  await node.startPod("new", { ports: [80] });
  await afterRounds(node, 2);
  expect([entry().mode, await node.isSilent(80)]).toEqual(["report", true]);

  api.set({ ...releaseOf(daemonSetWith("enforce", {}, 3)), fault: undefined });
  await node.untilAnswers(80, "new");
  expect(entry().mode).toBe("enforce");
});

describe("the Node's label", () => {
  test("wins over the pod's flag in both directions, and another value changes nothing and is reported", async () => {
    const { node, api, entry, startPod } = await useDaemonSet();
    api.set(releaseOf(daemonSetWith("report")));
    const pod = await startPod("--mode=report", "--events");
    const dead = await node.deadPod("dead", { ports: [80] });
    await afterRounds(node, 2);
    expect(await node.hasRules(dead)).toBe(true);

    api.set(labelled("enforce"));
    await eventually("its rule is gone", async () => !(await node.hasRules(dead)));
    expect((await node.json("doctor")).modes).toMatchObject([
      { mode: "enforce", because: "the Node's label cni-ledger/mode says so" },
    ]);

    api.set(labelled("Report"));
    const complaint = expect.stringContaining("cni-ledger/mode=Report changes nothing");
    await expect
      .poll(() => api.requests().map(({ body }) => body), SOON)
      .toContainEqual(expect.objectContaining({ reason: "InvalidModeLabel", note: complaint }));
    const warnings = () => pod.events().filter(({ event }) => event === "warning");
    await expect.poll(warnings, SOON).not.toEqual([]);
    await afterRounds(node, 2);
    expect([entry().mode, warnings()]).toMatchObject(["enforce", [{ reason: complaint }]]);

    api.set(labelled());
    await expect.poll(() => entry().mode, SOON).toBe("report");
  });

  test.for([
    ["was never read", undefined, "report"],
    ["last said report", labelled("report"), "report"],
    ["was last absent", labelled(), "enforce"],
  ])("%s, when a pod that enforces starts without the API", async ([, before, mode]) => {
    const { node, api, entry, startPod } = await useDaemonSet();
    if (before) {
      api.set(before);
      await (await startPod()).stop("SIGKILL");
    }
    api.set({ fault: 503 });
    const dead = await node.deadPod("dead", { ports: [80] });
    await startPod(LISTEN);
    await afterRounds(node, 2);
    expect([entry().mode, await node.hasRules(dead), await probe(node, "/readyz")]).toEqual([
      mode,
      mode === "report",
      expect.stringMatching(/^503 cannot follow the Node n1/),
    ]);

    api.set({ ...labelled(), fault: undefined });
    await expect.poll(() => probe(node, "/readyz"), SOON).toBe("200 ok");
    await expect.poll(() => node.hasRules(dead), SOON).toBe(false);
  });
});

test("without its pod an entry enforces for a while, then reports, and `ledger install` makes it the host's own", async () => {
  const { node, entry, startPod } = await useDaemonSet();
  const pod = await startPod();
  await node.must([node.binary, "install"]);
  expect(entry().requireWatch).toBe(true);
  await pod.stop("SIGKILL");
  async function rescues(port) {
    node.conflist = JSON.parse(node.read(CONFLIST));
    const dead = await node.deadPod(`old-${port}`, { ports: [port] });
    await node.startPod(`new-${port}`, { ports: [port], idle: true });
    return !(await node.hasRules(dead));
  }
  expect(await rescues(80)).toBe(true);

  ageHeartbeat(node);
  expect(await rescues(81)).toBe(false);
  await node.must([node.binary, "watch", "--once"]);
  expect(await node.findings()).toEqual(expect.arrayContaining(["shadowed", "lapsed"]));
  expect([node.events("warning").filter(({ code }) => code === "lapsed").length, node.exists(HEARTBEAT)]).toEqual([
    1,
    false,
  ]);

  await node.must([node.binary, "install"]);
  expect([entry().requireWatch, await rescues(82)]).toEqual([undefined, true]);
});

test("a DEL that replays an entry from before the switch to report mode removes nothing", async () => {
  const node = await useNode();
  const dead = await node.deadPod("dead", { ports: [80] });
  const conflist = node.conflist;
  node.setConflist(conflistWith({ ledger: { mode: "report" } }));
  await node.cni("DEL", stray(), { only: ["ledger"], conflist });
  await eventually("it has said what it would do", () => node.events("would-remove").length);
  expect(await node.hasRules(dead)).toBe(true);
});
