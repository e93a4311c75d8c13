// What a DaemonSet's pod tells its cluster. test/cluster/fleet.test.ts does the same against a real one.

import { describe, expect, test } from "vitest";
import manifest from "../../package.json";
import { startFakeApi } from "../support/fake-api.ts";
import { useNode } from "../support/fixture.ts";
import { CONFLIST, DATA_DIR } from "../support/node.ts";
import { conflistWith } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";
import { afterRounds, eventsOf, fetchFrom, LISTEN, probe, SOON, sampleOf } from "../support/watch.ts";

const accepted = (api, method) =>
  api.requests().flatMap((request) => (request.method === method && !request.fault ? request.body : []));

test("the plugin's removals reach the log and the Events once, also those from before the watch came back", async () => {
  const node = await useNode();
  const api = await startFakeApi(node);
  await node.deadPod("ancient", { ports: [79] });
  await node.startPod("heir", { ports: [79], idle: true });
  await node.must([node.binary, "watch", "--once"]);

  const old = await node.deadPod("old", { ports: [80] });
  await node.startPod("new", { ports: [80], idle: true });
  // ledger takes this pod's rules only to move its flows, which is no rescue.
  await node.cni("DEL", await node.startPod("routine", { ports: ["53/udp"], idle: true }));
  const start = () =>
    node.start([node.binary, "watch", "--interval=100ms", "--events"], {
      env: { ...api.podEnv, NODE_NAME: "n1" },
    });
  const watch = start();
  const removals = () => accepted(api, "POST").filter(({ reason }) => reason === "StaleRulesRemoved");
  await expect.poll(removals, SOON).toMatchObject([
    {
      regarding: { kind: "Node", name: "n1" },
      note: expect.stringMatching(
        `^ADD removed the rules of default/old for 80/tcp: .*ledger undo ${old.id.slice(0, 12)}$`,
      ),
    },
  ]);
  expect(eventsOf(watch).find(({ event }) => event === "remove")).toEqual({
    time: expect.any(String),
    node: "n1",
    event: "remove",
    trigger: "ADD",
    hostPorts: "80/tcp",
    id: old.id,
    pod: { name: "old", namespace: "default" },
    reason: expect.any(String),
    reasonCode: expect.any(String),
  });

  node.signal(watch, "SIGTERM");
  await watch.exited;
  const again = start();
  await afterRounds(node, 3);
  expect([removals().length, eventsOf(again).filter(({ event }) => event === "remove")]).toEqual([1, []]);
});

test("a repair gets one Event, ends an outage of at most the pod's age, and is counted once", async () => {
  const node = await useNode({ bridge: { ipMasq: true } });
  const api = await startFakeApi(node);
  await node.startPod("web", { ports: [80] });
  await node.must(["iptables", "-t", "nat", "-F"]);
  node.start([node.binary, "watch", "--interval=100ms", "--repair", "--events", LISTEN], { env: api.podEnv });
  await node.untilAnswers(80, "web");
  await afterRounds(node, 3);
  await expect
    .poll(() => accepted(api, "POST"), SOON)
    .toMatchObject([
      { reason: "RulesRepaired", note: expect.stringMatching(/^watch restored the rules of default\/web: .*80/) },
      {
        reason: "HostPortOutageEnded",
        note: expect.stringMatching(/^default\/web: the outage of 80\/tcp ended after at most \d+ s/),
      },
    ]);
  expect(sampleOf(await fetchFrom(node, "/metrics"), "ledger_repaired_total")).toBe(1);
});

test("an outage has one start and one end across a restart, and its Events reach the blocked Pod", async () => {
  const node = await useNode({ ledger: { mode: "report" } });
  const api = await startFakeApi(node);
  const old = await node.deadPod("old", { ports: [80] });
  await node.startPod("new", { ports: [80], uid: "uid-of-new" });
  const start = () =>
    node.start([node.binary, "watch", "--interval=200ms", "--events"], { env: { ...api.podEnv, NODE_NAME: "n1" } });
  const regarding = (wanted) =>
    accepted(api, "POST").flatMap(({ reason, regarding }) => (reason === wanted ? regarding : []));
  const both = [
    { apiVersion: "v1", kind: "Node", name: "n1", uid: "n1" },
    { apiVersion: "v1", kind: "Pod", namespace: "default", name: "new", uid: "uid-of-new" },
  ];
  const first = start();
  await expect.poll(() => regarding("HostPortShadowed"), SOON).toEqual(both);
  await eventually("the start is journalled", () => node.events("outage-start").length);
  node.signal(first, "SIGKILL");
  await first.exited;

  start();
  await afterRounds(node, 2);
  await node.must([node.binary, "gc"]);
  await expect.poll(() => regarding("HostPortOutageEnded"), SOON).toEqual(both);
  const [[began, ...moreStarts], [ended, ...moreEnds]] = ["outage-start", "outage-end"].map(node.events);
  expect([moreStarts, moreEnds, ended]).toMatchObject([
    [],
    [],
    { start: began.start, code: "shadowed", hostPorts: ["80/tcp"], pod: { name: "new" } },
  ]);
  expect(Math.abs(ended.seconds - (Date.parse(ended.time) - Date.parse(began.start)) / 1000)).toBeLessThan(2);
  expect(accepted(api, "POST").at(-1).note).toMatch(
    new RegExp(`ended after ${ended.seconds} s.*ledger undo ${old.id.slice(0, 12)}$`),
  );
});

test("snapshot names a way out where it cannot write its file, as in the pod", async () => {
  const node = await useNode();
  await node.must(["sh", "-c", "mkdir /run/ro && mount -t tmpfs -o ro none /run/ro"]);
  expect(await node.ledger("snapshot", "--output=/run/ro/node.json")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("leave out --output"),
  });
});

test.for(["/etc/cni/net.d", "/var/lib/cni"])("watch recovers when %s is deleted and made again", async (dir) => {
  const node = await useNode({ installed: false });
  const watch = ["watch", "--interval=200ms", "--keep-installed", "--mode=report", "--bin-dir=/opt/cni/bin"];
  const isInstalled = () => node.read(CONFLIST).includes('"report"') && node.exists(`${DATA_DIR}/install/current.json`);
  async function remake() {
    await eventually("it is deleted", () => node.remove(dir) ?? true);
    node.write(`${dir}/.keep`, "");
    node.setConflist(node.conflist);
  }
  const onHost = node.start([node.binary, ...watch]);
  await eventually("it has installed", isInstalled);
  await remake();
  await eventually("it has installed again", isInstalled);
  node.signal(onHost, "SIGTERM");
  await onHost.exited;

  // As in the pod: the directory is mounted writable in a parent that is not. The kubelet starts again what has ended.
  const mounts = 'mount --bind "$0" "$0" && mount -o remount,bind,ro "$(dirname "$0")" && exec "$@"';
  const startPod = () =>
    node.start(["unshare", "--mount", "sh", "-c", mounts, dir, node.binary, ...watch], {
      env: { LEDGER_POD_ROOT: "/" },
    });
  const pod = startPod();
  await afterRounds(node, 2);
  await remake();
  expect(await pod.exited).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/read-only in this pod.*restart/),
  });
  startPod();
  await eventually("the next container has installed", isInstalled);
});

test("an API server that hangs or refuses delays no sweep, and gets its Events when it is back with a new token", async () => {
  const node = await useNode();
  const api = await startFakeApi(node, { fault: "hang" });
  const watch = node.start([node.binary, "watch", "--interval=100ms", "--events", "--node-condition"], {
    env: api.podEnv,
  });
  await afterRounds(node, 1);
  for (const [port, fault] of [
    [80, "hang"],
    [81, 403],
  ]) {
    api.set({ fault });
    const dead = await node.deadPod(`dead-${port}`, { ports: [port] });
    await eventually("its rule is gone", async () => !(await node.hasRules(dead)));
    await afterRounds(node, 3);
  }
  const errors = () =>
    eventsOf(watch)
      .flatMap(({ event, reason }) => (event === "error" ? reason : []))
      .join();
  await expect.poll(errors, SOON).toMatch(/cannot send Events: POST \S+ was refused with 403: the test says no/);

  api.rotate("second");
  api.set({ fault: undefined });
  const notes = () => accepted(api, "POST").flatMap(({ reason, note }) => (reason === "StaleRulesRemoved" ? note : []));
  await expect.poll(notes, SOON).toEqual([expect.stringContaining("dead-80"), expect.stringContaining("dead-81")]);
});

test("the condition is never False while a check cannot run", async () => {
  const node = await useNode();
  const api = await startFakeApi(node);
  node.start([node.binary, "watch", "--interval=100ms", "--node-condition", `--kubeconfig=${api.kubeconfig}`]);
  const condition = () => accepted(api, "PATCH").at(-1)?.status?.conditions[0];
  await expect.poll(condition, SOON).toMatchObject({ type: "HostPortProblem", status: "False" });
  node.shim("iptables-restore", "exit 4");
  await expect.poll(condition, SOON).toMatchObject({ status: "Unknown", message: expect.stringContaining("iptables") });
  expect(accepted(api, "POST")).toEqual([]);
});

describe("a pod is ready", () => {
  test("only with the entry in the chain, which the metrics show too", async () => {
    const node = await useNode({ installed: false });
    node.start([node.binary, "watch", "--interval=100ms", "--mode=report", LISTEN]);
    const inChain = async () => sampleOf(await fetchFrom(node, "/metrics"), "ledger_in_chain");
    await expect.poll(() => probe(node, "/readyz"), SOON).toBe(`503 ${CONFLIST} has no entry for ledger`);
    node.setConflist(conflistWith());
    await expect.poll(() => probe(node, "/readyz"), SOON).toMatch(/^503 the ledger plugin is in none of/);
    expect(await inChain()).toBe(0);

    await node.must([node.binary, "install"]);
    await expect.poll(() => probe(node, "/readyz"), SOON).toBe("200 ok");
    expect(await inChain()).toBe(1);
    expect(
      sampleOf(await fetchFrom(node, "/metrics"), `ledger_info{version="${manifest.version}",mode="report"}`),
    ).toBe(1);
    node.shim("iptables-restore", "exit 4");
    await expect.poll(() => probe(node, "/readyz"), SOON).toMatch(/^503 cannot read iptables/);
  });

  test.for([
    ["on a node without portmap or iptables", "--keep-installed", /^200 ok, nothing to guard: \S+ has no portmap$/],
    ["without an entry, if it is only to sweep", "--sweep-only", /^200 ok, it sweeps without an entry/],
  ])("%s, says so, and raises no alarm", async ([, flag, answer]) => {
    const node = await useNode({ installed: false });
    if (flag === "--keep-installed") {
      node.setConflist({ ...node.conflist, plugins: node.conflist.plugins.slice(0, 1) });
      await node.must(["sh", "-c", "rm /usr/sbin/nft /usr/sbin/*tables*"]);
    }
    const watch = node.start([node.binary, "watch", "--interval=100ms", flag, LISTEN]);
    await afterRounds(node, 1);
    expect(await probe(node, "/readyz")).toMatch(answer);
    expect(eventsOf(watch).map(({ event }) => event)).toEqual(["start", "no-entry"]);
    expect(await fetchFrom(node, "/metrics")).not.toMatch(/^ledger_in_chain|^ledger_findings\S+ [1-9]/m);
  });

  test("only once its own mode is installed, however well the last install works", async () => {
    const node = await useNode();
    await node.must([node.binary, "install", "--mode=enforce"]);
    await node.must(["mount", "--bind", "-o", "ro", "/etc/cni/net.d", "/etc/cni/net.d"]);
    node.start([node.binary, "watch", "--interval=100ms", "--keep-installed", "--mode=report", LISTEN]);
    await afterRounds(node, 3);
    expect(await probe(node, "/readyz")).toMatch(/^503 cannot stay installed/);
    await node.must(["umount", "/etc/cni/net.d"]);
    await expect.poll(() => probe(node, "/readyz"), SOON).toBe("200 ok");
    expect(JSON.parse(node.read(CONFLIST)).plugins[2].mode).toBe("report");
  });

  test("to be deleted only when the entry is gone and nothing would put it back, with no word from the API server, and it sweeps nothing", async () => {
    const node = await useNode({ installed: false });
    const original = node.read(CONFLIST);
    const keeper = node.start([node.binary, "watch", "--keep-installed", "--mode=report"]);
    await eventually("it has installed", () => node.exists(`${DATA_DIR}/sweeps/node.json`));
    const dead = await node.deadPod("dead", { ports: [80] });
    const { podEnv: env } = await startFakeApi(node, { fault: "hang" });
    const leaving = node.start([node.binary, "uninstall", "--stay", "--node-condition", LISTEN], { env });
    await expect.poll(() => probe(node, "/readyz"), SOON).toMatch(/^503 cannot uninstall: .*will install it again/);

    node.signal(keeper, "SIGTERM");
    await expect.poll(() => probe(node, "/readyz"), SOON).toBe("200 ok");
    expect([node.read(CONFLIST), node.exists("/opt/cni/bin/ledger"), await node.hasRules(dead)]).toEqual([
      original,
      false,
      true,
    ]);
    node.signal(leaving, "SIGTERM");
    expect((await leaving.exited).status).toBe(0);
  });
});

test.for([
  [["watch", "--events"], "--events needs --kubeconfig"],
  [["watch", "--once", "--events"], "--once does not go with --events"],
  [["watch", "--node-name=../x"], "must be the name of a Node"],
  [["watch", "--daemon-set=ledger"], "must be NAMESPACE/NAME"],
  [["watch", "--sweep-only", "--keep-installed"], "does not go with"],
  [["uninstall", "--listen=:9659"], "need --stay"],
])("%j is bad usage", async ([args, complaint]) => {
  expect(await (await useNode()).ledger(...args)).toMatchObject({
    status: 2,
    stderr: expect.stringContaining(complaint),
  });
});
