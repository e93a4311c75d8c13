import { copyFileSync } from "node:fs";
import { expect, test } from "vitest";
import { sleep } from "../../src/host/clock.ts";
import { useNode } from "../support/fixture.ts";
import { DATA_DIR } from "../support/node.ts";
import { chainOf, conflistWith } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";

const COMMANDS = [
  "gc",
  "list",
  "doctor",
  "explain",
  "repair",
  "undo",
  "log",
  "install",
  "uninstall",
  "watch",
  "metrics",
];

test("list aligns its table, and shows no terminal escape from a pod's name", async () => {
  const node = await useNode();
  const web = await node.startPod("web\u001b[2J\u009b\u202e", { ports: [80, "53/udp"], idle: true, mount: "web" });
  const dead = await node.deadPod("dead", { ports: [443] });
  const [header, first, second] = (await node.ledger("list")).stdout.split("\n");

  expect(header.split(/ +/)).toEqual(["POD", "ID", "NETWORK", "PORTS", "TARGET", "VERDICT", "REASON"]);
  expect(first.split(/ {2,}/).slice(0, 6)).toEqual([
    "default/web\\u001b[2J\\u009b\\u202e",
    web.id.slice(0, 12),
    "cbr0",
    "80/tcp,53/udp",
    web.address,
    "live",
  ]);
  expect([first.indexOf("live"), second.indexOf("stale")]).toEqual([
    header.indexOf("VERDICT"),
    header.indexOf("VERDICT"),
  ]);
  expect(second).toContain(`its link ${dead.link} is gone`);
  for (const args of [["list", "--json"], ["log"], ["log", "--json"], ["explain", "80"], ["gc"]]) {
    expect((await node.ledger(...args)).stdout).toMatch(/^[\n -~]+$/);
  }
});

test("gc --dry-run prints the plan that gc applies, and writes nothing", async () => {
  const node = await useNode({ installed: false });
  const dead = await node.deadPod("dead", { ports: [80] });
  const { planned } = await node.json("gc", "--dry-run");
  expect((await node.ledger("gc", "--dry-run", "--verbose")).stdout).toContain(`--to-destination ${dead.address}:80`);
  expect([await node.hasRules(dead), node.exists(DATA_DIR)]).toEqual([true, false]);
  expect((await node.json("gc")).removed).toEqual(planned);
});

test("gc says what it looked at when it finds nothing, and fails when it cannot look", async () => {
  const node = await useNode({ installed: false });
  expect(await node.ledger("gc")).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/Nothing to remove.*Looked at.*iptables-nft/s),
  });
  node.shim("iptables-save", "echo 'Permission denied' >&2; exit 4");
  expect(await node.ledger("gc")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("cannot read iptables-nft ipv4"),
  });
});

test("every command has help with examples, and bad usage exits with 2", async () => {
  const node = await useNode();
  for (const command of COMMANDS) {
    expect(await node.ledger(command, "--help")).toMatchObject({
      status: 0,
      stdout: expect.stringContaining(`Examples:\n  ledger ${command}`),
    });
  }
  const misuses = [
    [],
    ["bogus"],
    ["gc", "--bogus"],
    ["gc", "extra"],
    ["gc", "--force"],
    ["gc", "--id", "", "--force"],
    ["explain"],
  ];
  const badValues = [
    ["gc", "--grace-seconds", "x"],
    ["log", "--since", "lately"],
    ["watch", "--interval", "0"],
    ["list", "--runtime-endpoint", "tcp://x"],
  ];
  for (const args of [...misuses, ...badValues])
    expect({ args, ...(await node.ledger(...args)) }).toMatchObject({ args, status: 2, stdout: "" });
});

test("a flag's value is never taken for the command", async () => {
  const node = await useNode();
  expect(await node.json("--conf-dir", "log", "list")).toMatchObject({ owners: [] });
  expect((await node.ledger("--network", "list")).stderr).toContain("a command is needed");
  expect((await node.ledger("help", "undo")).stdout).toContain("Usage: ledger undo");
});

test("without root, commands say so", async () => {
  const node = await useNode();
  copyFileSync(node.binary, node.path("/run/ledger"));
  const asNobody = (...args) =>
    node.run(["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "/run/ledger", ...args]);
  expect(await asNobody("gc")).toMatchObject({ status: 1, stderr: expect.stringContaining("needs root") });
  expect((await asNobody("--help")).status).toBe(0);
});

test("commands use the directories that the conflist's entry names", async () => {
  const node = await useNode({ ledger: { dataDir: "/var/lib/elsewhere" } });
  await node.startPod("web", { ports: [80], idle: true });
  expect((await node.ledger("list")).stdout).toContain("default/web");
  expect((await node.ledger("list", "--data-dir", "/var/lib/empty")).stdout).not.toContain("default/web");
  expect(node.exists(DATA_DIR)).toBe(false);
});

test("gc --id --force removes one unsure owner after showing its evidence, and refuses an ambiguous prefix", async () => {
  const node = await useNode();
  const stuck = await node.startPod("stuck", { id: "abc1", ports: [80] });
  const other = await node.startPod("other", { id: "abc2", ports: [81] });
  await node.stopProcess(stuck);
  await node.startPod("new", { ports: [80] });
  expect(await node.ledger("gc", "--id", "abc", "--force")).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("ambiguous"),
  });
  expect((await node.ledger("gc", "--id", "abd", "--force")).status).toBe(1);
  await node.ledger("gc", "--id", "abc1");
  await node.ledger("gc", "--id", "abc1", "--force", "--dry-run");
  expect(await node.hasRules(stuck)).toBe(true);

  const { status, stdout } = await node.ledger("gc", "--id", "abc1", "--force");
  expect([status, stdout]).toEqual([
    0,
    expect.stringMatching(/evidence on default\/stuck.*in which no process runs.*Removed/s),
  ]);
  expect([await node.hasRules(stuck), await node.hasRules(other)]).toEqual([false, true]);
});

test("undo --force puts back exactly what went, and holds it until a forced gc", async () => {
  const node = await useNode({ dualStack: true });
  const web = await node.startPod("web", { ports: [80, "53/udp"] });
  await node.startPod("late", { ports: [80, "53/udp"] });
  const before = await node.rules();
  expect((await node.ledger("gc", "--id", web.id, "--force")).stderr).toContain("is live");
  expect([await node.answer(80), await node.answer("53/udp", { sourcePort: 40_000 })]).toEqual(["late", "late"]);

  for (const _ of ["once", "twice"]) expect((await node.ledger("undo", web.id.slice(0, 8), "--force")).status).toBe(0);
  expect(await node.rules()).toBe(before);
  expect([await node.answer(80), await node.answer("53/udp", { sourcePort: 40_000 })]).toEqual(["web", "web"]);

  await node.kill(web);
  await node.ledger("gc", "--all");
  await node.startPod("another", { ports: [80], idle: true });
  expect([await node.hasRules(web), await node.findings()]).toEqual([true, expect.arrayContaining(["held"])]);
  await node.ledger("gc", "--id", web.id, "--force");
  expect([await node.answer(80), await node.findings()]).toEqual(["late", expect.not.arrayContaining(["held"])]);
});

test.each(["ADD", "DEL"])("a hold ends with the owner's next %s", async (verb) => {
  const node = await useNode();
  const dead = await node.deadPod("dead", { ports: [80] });
  await node.ledger("gc", "--all");
  await node.ledger("undo", dead.id);
  expect([await node.findings(), node.read(node.leaseOf(dead))]).toEqual([["held"], `${dead.id}\r\neth0`]);
  await node.cni(verb, dead, { only: ["ledger"] });
  expect(await node.findings()).not.toContain("held");
});

test("explain shows the rules in order, the winner, the evidence and the history", async () => {
  const node = await useNode();
  const old = await node.deadPod("old", { ports: [80] });
  const successor = await node.startPod("new", { ports: [80], recorded: false });
  const { stdout } = await node.ledger("explain", "80");
  expect(stdout).toMatch(
    /1\. +wins +80\/tcp -> 10.42.0.2:80 +default\/old .* stale.*\n +2\. +loses +80\/tcp -> 10.42.0.3:80 .* live/,
  );
  expect(stdout).toMatch(/default\/old .* is stale: its link.*History:.*ADD +add +default\/old/s);
  for (const subject of ["80/tcp", old.id.slice(0, 12), "old", "default/old", chainOf(old)]) {
    const { ports } = await node.json("explain", subject);
    expect(ports[0].rules.map(({ id, wins }) => [id, wins])).toEqual([
      [old.id, true],
      [successor.id, false],
    ]);
  }

  await node.ledger("gc", "--all");
  expect((await node.json("explain", chainOf(old))).history.map(({ event }) => event)).toEqual(["add", "remove"]);
  expect((await node.ledger("explain", "80/udp")).stdout).toContain("No hostPort rule");
  expect((await node.ledger("explain", "nobody")).status).toBe(1);
});

test("log filters by time and by ID", async () => {
  const node = await useNode();
  const first = await node.deadPod("first", { ports: [80] });
  const second = await node.startPod("second", { ports: [80], idle: true });
  const log = async (...args) =>
    (await node.ledger("log", "--json", ...args)).stdout
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line));
  expect((await log("--id", first.id.slice(0, 6))).map(({ event }) => event)).toEqual(["add", "remove"]);
  expect(await log("--since", "1h")).toHaveLength(3);
  expect((await log("--since", node.journal()[1].time))[0].id).toBe(second.id);
  expect(await log("--since", "2999-01-01")).toEqual([]);
});

test("gc --all collects a dead pod's ipMasq rules and lease, which gc only reports", async () => {
  const node = await useNode({ bridge: { ipMasq: true }, dualStack: true });
  const web = await node.startPod("web", { ports: [80] });
  const healthy = await node.rules();
  const dead = await node.deadPod("dead");
  expect((await node.ledger("gc")).stdout).toContain("ledger gc --all");
  expect([await node.rules(), node.exists(node.leaseOf(dead))]).toEqual([expect.stringContaining(dead.id), true]);

  await node.ledger("gc", "--all");
  expect([await node.rules(), node.exists(node.leaseOf(dead)), node.exists(node.leaseOf(web))]).toEqual([
    healthy,
    false,
    true,
  ]);
  expect((await node.startPod("next", { ip: dead.address, ports: ["81:80"] })).address).toBe(dead.address);
  expect([await node.answer(80), await node.answer(81)]).toEqual(["web", "next"]);
});

test("gc --all collects a young lease of which only the journal still knows the ADD", async () => {
  const node = await useNode();
  const dead = await node.deadPod("dead", { ports: [80] });
  await node.must([node.binary, "gc"]);
  expect(await node.json("gc", "--all")).toMatchObject({ removed: [{ id: dead.id }], putBack: [] });
});

test("with collectAll, a DEL collects them too, but leaves its own to the plugins before it", async () => {
  const node = await useNode({ bridge: { ipMasq: true }, ledger: { collectAll: true } });
  const web = await node.startPod("web", { ports: [80], idle: true });
  const dead = await node.deadPod("dead", { ports: [81] });
  await node.cni("DEL", web, { only: ["ledger"] });
  expect([node.exists(node.leaseOf(web)), node.exists(node.leaseOf(dead))]).toEqual([true, false]);
  expect(await node.rules()).not.toContain(dead.id);
  expect(await node.rules()).toContain(web.id);
});

test("a lease is released only under host-local's lock", async () => {
  const node = await useNode();
  const dead = await node.deadPod("dead");
  const holder = node.start(["flock", "/var/lib/cni/networks/cbr0/lock", "sh", "-c", "echo locked; exec cat"], {
    readsLines: true,
  });
  await holder.line();
  const openers = () => node.run(["find", "/proc", "-maxdepth", "3", "-lname", "/var/lib/cni/networks/cbr0/lock"]);
  const before = (await openers()).stdout;
  const collecting = node.ledger("gc", "--all");
  await eventually("gc waits for the lock", async () => (await openers()).stdout !== before);
  await sleep(200);
  expect(node.exists(node.leaseOf(dead))).toBe(true);

  holder.child.stdin.end();
  expect([(await collecting).status, node.exists(node.leaseOf(dead))]).toEqual([0, false]);
});

test("a lease whose ADD has not reached the interface yet is kept, and so is a manual reservation", async () => {
  const node = await useNode({ installed: false });
  node.write("/var/lib/cni/networks/cbr0/10.42.0.200", "reserved");
  // bridge waits here, with the lease written and the address not yet assigned.
  node.remove("/opt/cni/bin/host-local");
  node.write("/opt/cni/bin/host-local", "#!/bin/bash\n/usr/lib/cni/host-local; read -r _ </run/go\n", 0o755);
  await node.must(["mkfifo", "/run/go"]);
  const pod = await node.sandbox("starting");
  const adding = node.cni("ADD", pod, { conflist: conflistWith({ installed: false }) });
  await expect.poll(() => node.exists("/var/lib/cni/networks/cbr0/10.42.0.2"), { timeout: 30_000 }).toBe(true);

  expect((await node.json("gc", "--all", "--grace-seconds", "0")).removed).toEqual([]);
  await node.must(["tee", "/run/go"], { input: "\n" });
  await adding;
  await node.kill(pod);
  expect((await node.json("gc", "--all")).removed).toEqual([]);
  expect((await node.json("gc", "--all", "--grace-seconds", "0")).removed.map(({ id }) => id)).toEqual([pod.id]);
});

test("log filters by event and by pod", async () => {
  const node = await useNode();
  for (const name of ["web-a", "web-b", "db"]) await node.deadPod(name, { ports: [80] });
  const logged = async (...flags) =>
    (await node.must([node.binary, "log", "--json", ...flags]))
      .split("\n")
      .filter(Boolean)
      .map((line) => JSON.parse(line))
      .map(({ event, pod }) => `${event} ${pod.name}`);
  expect(await logged("--event", "remove")).toEqual(["remove web-a", "remove web-b"]);
  expect(await logged("--pod", "web", "--event", "add")).toEqual(["add web-a", "add web-b"]);
  expect(await logged("--pod", "default/web-a", "--event=add", "--event=remove")).toEqual([
    "add web-a",
    "remove web-a",
  ]);
  expect(await logged("--pod", "other/db")).toEqual([]);
  expect(await node.ledger("log", "--event", "removed")).toMatchObject({
    status: 2,
    stderr: expect.stringContaining("--event must be add or"),
  });
});
