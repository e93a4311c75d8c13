import { readFileSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { sleep } from "../../src/host/clock.ts";
import { crowdOf, withRulesAmong } from "../support/crowd.ts";
import { useNode } from "../support/fixture.ts";
import { absentPods, litter } from "../support/litter.ts";
import { CONFLIST, DATA_DIR } from "../support/node.ts";
import { conflistWith, stray } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";
import { afterRounds, eventsOf, fetchFrom, sampleOf } from "../support/watch.ts";

test("watch sweeps periodically, logs each decision once, opens no port, and exits with 0 on SIGTERM", async () => {
  const node = await useNode();
  node.shim("iptables-save", 'echo >>/run/whole-listings; exec $real "$@"');
  const old = await node.startPod("old", { ports: [80], idle: true });
  await node.startPod("new", { ports: [80] });
  const watch = node.start([node.binary, "watch", "--interval", "50ms", "--repair"]);
  await afterRounds(node, 2);
  await node.kill(old);
  await eventually("the port is healed", async () => (await node.answer(80, { timeout: 300 })) === "new");
  await node.must(["iptables", "-t", "nat", "-F", "CNI-HOSTPORT-DNAT"]);
  await eventually("the port is repaired", async () => (await node.answer(80, { timeout: 300 })) === "new");
  await afterRounds(node, 3);
  expect(await node.must(["ss", "-Hlntu"])).toBe("");

  node.signal(watch, "SIGTERM");
  expect(await watch.exited).toMatchObject({ status: 0, stderr: "" });
  const events = eventsOf(watch).map(({ event, code }) => code ?? event);
  // What a round sees of a pod that is in the middle of dying varies.
  expect(events.filter((event) => !/^(unsure|reorder|shadowed|missing|outage-.*)$/.test(event))).toEqual([
    "start",
    "conflict",
    "remove",
    "leaked-lease",
    "repair",
    "stop",
  ]);
  expect(node.read("/run/whole-listings")).toBe("\n");
});

test("watch obeys each network's own mode", async () => {
  const node = await useNode();
  const conflist = conflistWith({
    name: "second",
    subnet: "10.43.0.0/24",
    bridge: { bridge: "cni1" },
    ledger: { mode: "report" },
  });
  node.write("/etc/cni/net.d/20-second.conflist", JSON.stringify(conflist));
  const enforced = await node.deadPod("first", { ports: [80] });
  const reported = await node.deadPod("second", { ports: [81], conflist, recorded: false });
  for (const _ of ["once", "twice"]) expect((await node.ledger("watch", "--once")).status).toBe(0);
  expect([await node.hasRules(enforced), await node.hasRules(reported)]).toEqual([false, true]);
  expect(node.journal().filter(({ event }) => event === "would-remove")).toHaveLength(1);
});

test("--keep-installed puts back the operator's own entry, and outlasts a conflist that is half written", async () => {
  const node = await useNode({ ledger: { mode: "report", graceSeconds: 7 } });
  const dead = await node.deadPod("dead", { ports: [80], recorded: false });
  const watch = node.start([node.binary, "watch", "--interval", "50ms", "--keep-installed"]);
  await afterRounds(node, 1);
  node.write(CONFLIST, '{"name": "cb');
  await eventually("it has complained", () =>
    eventsOf(watch).some(({ reason }) => reason?.startsWith("cannot stay installed")),
  );
  node.setConflist(conflistWith({ installed: false }));
  await eventually("the entry is back", () => node.read(CONFLIST).includes("ledger"));
  expect(JSON.parse(node.read(CONFLIST)).plugins[2]).toMatchObject({ type: "ledger", mode: "report", graceSeconds: 7 });
  expect(await node.hasRules(dead)).toBe(true);
});

test("SIGTERM ends a watch whose iptables hangs, and leaves no child", async () => {
  const node = await useNode();
  node.shim("iptables-save", "touch /run/hanging; sleep 600");
  const watch = node.start([node.binary, "watch"]);
  await eventually("it hangs", () => node.exists("/run/hanging"));
  node.signal(watch, "SIGTERM");
  expect((await watch.exited).status).toBe(0);
  await eventually("the child is gone", async () => !(await node.must(["ps", "-eo", "args"])).includes("sleep 600"));
});

test.for([
  ["a full disk", "exec >/dev/full"],
  ["a pipe that nobody reads", "mkfifo /run/log; exec 1<>/run/log; head -c 65536 /dev/zero"],
])("watch goes on sweeping with its log on %s, and counts that as an error", async ([, redirect]) => {
  const node = await useNode();
  const pod = await node.startPod("dying", { ports: [80], idle: true });
  node.start(["bash", "-c", `${redirect}; exec "$0" watch --listen 127.0.0.1:9659`, node.binary]);
  await afterRounds(node, 0);
  await node.kill(pod);
  await expect.poll(() => node.hasRules(pod), { timeout: 30_000 }).toBe(false);
  expect(sampleOf(await fetchFrom(node, "/metrics"), "ledger_errors_total")).toBeGreaterThan(0);
});

test("metrics count the plugin's removals too, are the same from both sources, and pass promtool", async () => {
  const node = await useNode();
  await node.deadPod("old", { ports: [80] });
  await node.startPod("new", { ports: [80], idle: true });
  await node.cni("DEL", await node.startPod("routine", { ports: [82], idle: true }));
  await node.deadPod("dead", { ports: [81] });
  const before = (await node.ledger("metrics")).stdout;
  expect(
    ["ledger_removed_total", 'ledger_findings{code="stale"}', "ledger_last_good_sweep_timestamp_seconds"].map(
      (series) => sampleOf(before, series),
    ),
  ).toEqual([1, 1, 0]);

  node.start([node.binary, "watch", "--listen", "127.0.0.1:9659"]);
  await eventually("a round has ended", async () => (await fetchFrom(node, "/metrics")).includes("ledger_owners"));
  const served = await fetchFrom(node, "/metrics");
  expect(
    [
      "ledger_removed_total",
      'ledger_findings{code="stale"}',
      'ledger_owners{verdict="live"}',
      "ledger_errors_total",
    ].map((series) => sampleOf(served, series)),
  ).toEqual([2, 0, 1, 0]);
  expect(sampleOf(served, "ledger_sweep_duration_seconds")).toBeGreaterThan(0);
  expect(await fetchFrom(node, "/healthz")).toBe("ok\n");
  await node.must(["promtool", "check", "metrics"], { input: served });
  // Its own removal triggers one more round, which moves the times.
  await eventually("both sources agree", async () => {
    await node.must([node.binary, "metrics", "--output", "/run/ledger.prom"]);
    return node.read("/run/ledger.prom") === (await fetchFrom(node, "/metrics"));
  });

  // For the second watch alone: the first may begin a round at any time.
  node.shim("iptables-restore", 'grep -qa -- --once /proc/$PPID/cmdline && exit 4; exec $real "$@"');
  expect((await node.ledger("watch", "--once")).status).toBe(1);
  expect(sampleOf(await fetchFrom(node, "/metrics"), "ledger_errors_total")).toBe(1);
});

test("memory and descriptors stay flat over many rounds", async () => {
  const node = await useNode();
  await node.startPod("web", { ports: [80], idle: true });
  node.write("/run/crio/crio.sock", "");
  const watch = node.start([node.binary, "watch", "--interval", "10ms", "--listen", "127.0.0.1:9659"]);
  async function lowestUse() {
    const samples = [];
    for (let round = 0; round < 10; round++) {
      await afterRounds(node, 10);
      const status = readFileSync(`/proc/${node.signal(watch, 0)}/status`, "utf8");
      samples.push([/RssAnon:\s+(\d+)/, /FDSize:\s+(\d+)/].map((field) => Number(field.exec(status)[1])));
    }
    return { kib: Math.min(...samples.map(([kib]) => kib)), descriptors: samples.at(-1)[1] };
  }
  const [, warm, late] = [await lowestUse(), await lowestUse(), await lowestUse()];
  expect(late.kib).toBeLessThan(warm.kib + 8 * 1024);
  expect(late.descriptors).toBe(warm.descriptors);
});

describe("watch does not wait for its next round", () => {
  async function watching(node, ...flags) {
    const watch = node.start([node.binary, "watch", "--interval", "1d", ...flags]);
    await eventually("its first round has ended", () => node.exists(`${DATA_DIR}/sweeps/node.json`));
    return watch;
  }

  test("when links go, and a burst of them takes few rounds", async () => {
    const node = await useNode();
    await node.startPod("first", { ports: [79], idle: true });
    const pods = await crowdOf(node, 20);
    await watching(node);
    await Promise.all(pods.map(node.stopProcess));
    await eventually("their rules are gone", async () => (await withRulesAmong(node, pods)).length === 0);
    expect(new Set(node.journal().flatMap(({ batch }) => batch ?? [])).size).toBeLessThan(5);
  });

  test("when the target of a conflist's symlink is rewritten, or the plugin is deleted", async () => {
    const node = await useNode();
    await node.must(["mv", CONFLIST, "/run/real.conflist"]);
    await node.must(["ln", "-s", "/run/real.conflist", CONFLIST]);
    await watching(node, "--keep-installed");
    node.write("/run/real.conflist", JSON.stringify(conflistWith({ installed: false })));
    await eventually("the entry is back", () => node.read("/run/real.conflist").includes("ledger"));
    // The round that its own edit brings on must be over, or it would be the one to notice.
    await sleep(4000);
    node.remove("/opt/cni/bin/ledger");
    await expect.poll(() => node.exists("/opt/cni/bin/ledger"), { timeout: 30_000 }).toBe(true);
  });

  test("when the plugin removes rules", async () => {
    const node = await useNode();
    await node.startPod("first", { ports: [79], idle: true });
    await watching(node);
    const stamp = node.read(`${DATA_DIR}/sweeps/node.json`);
    await litter(node, absentPods(1));
    await node.cni("DEL", stray(), { only: ["ledger"] });
    await expect.poll(() => node.read(`${DATA_DIR}/sweeps/node.json`), { timeout: 30_000 }).not.toBe(stamp);
  });
});
