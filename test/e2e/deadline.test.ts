// Nothing on a large or damaged node keeps a plugin call from its work, or makes it fail.

import { describe, expect, test } from "vitest";
import { shortHash } from "../../src/host/hash.ts";
import { idKey } from "../../src/store/record.ts";
import { useNode } from "../support/fixture.ts";
import { absentPods, litter } from "../support/litter.ts";
import { DATA_DIR } from "../support/node.ts";
import { conflistWith, newId, within } from "../support/pods.ts";

/** Twice the promise: a call that waits for what hangs takes minutes, and a busy test machine takes a little longer. */
const GENEROUS_SECONDS = 10;

/** A dead pod's rule ahead of a successor whose ADD has yet to reach ledger. */
async function blockedNode(options) {
  const node = await useNode(options);
  await node.deadPod("old", { ports: [80] });
  return { node, successor: await node.startPod("new", { ports: [80], recorded: false }) };
}

/** Runs ledger's call after a line of shell, and fails unless it succeeds in time. */
async function callInTime(node, verb, pod, { before = ":", ...more } = {}) {
  const { command, ...call } = node.callFor(verb, pod, "ledger", more);
  const limited = ["timeout", "--signal=KILL", `${GENEROUS_SECONDS}`, "bash", "-c", `${before}; exec "$0"`, ...command];
  const result = await node.run(limited, call);
  expect(result).toMatchObject({ status: 0, stdout: verb === "ADD" ? `${JSON.stringify(pod.result)}\n` : "" });
  return result.stderr;
}

describe.for(["bun", "pkg"])("the %s binary", (binary) => {
  test("serves a caller whose directory was deleted", async () => {
    const { node, successor } = await blockedNode({ binary });
    const before = "mkdir /run/gone; cd /run/gone; rmdir /run/gone";
    await callInTime(node, "ADD", successor, { before });
    expect(await node.answer(80)).toBe("new");
    await callInTime(node, "DEL", successor, { before });
  });

  test("ends in time when iptables hangs, and says that the port may be blocked", async () => {
    const { node, successor } = await blockedNode({ binary });
    node.shim("iptables-restore", "sleep 600");
    expect(await callInTime(node, "ADD", successor, within(2))).toMatch(/80\/tcp of \w+ may be blocked/);
    expect(await callInTime(node, "DEL", successor, within(2))).toContain("timed out");
  });

  test("ends in time, with its result, inside a system call that hangs", async () => {
    const { node, successor } = await blockedNode({ binary });
    // The misspelt key is logged to a full pipe that nobody reads.
    const before = "mkfifo /run/full; exec 2<>/run/full; head -c 65536 /dev/zero >&2";
    await callInTime(node, "ADD", successor, {
      before,
      conflist: conflistWith({ ledger: { mdoe: "report" } }),
      ...within(2),
    });
  });
});

test("a relative path in a flag is taken from the caller's directory", async () => {
  const node = await useNode();
  await node.must(["env", "--chdir=/run", node.binary, "metrics", "--output", "ledger.prom"]);
  expect(node.read("/run/ledger.prom")).toContain("ledger_removed_total");
});

test.for([
  ["FIFO", (path) => ["mkfifo", path]],
  ["device", (path) => ["ln", "-s", "/dev/zero", path]],
])("a %s in place of each file that a call opens neither hangs it nor stops the rescue", async ([, make]) => {
  const { node, successor } = await blockedNode({ ledger: { collectAll: true } });
  const stored = ["journal.jsonl", "lock", "tally/removed", "tally/errors", "sweeps/any.json"];
  const notes = [
    "install/current",
    "listed/current",
    "journalled/current",
    "journalled/plugin",
    "pending/a",
    "flows/a",
  ];
  const record = `records/${idKey(successor.id)}-${shortHash("eth0", 8)}.json`;
  for (const path of [
    ...[...stored, record, ...notes.map((note) => `${note}.json`)].map((name) => `${DATA_DIR}/${name}`),
    ...["/etc/cni/net.d/00-first.conflist", "/var/lib/cni/results/a", "/var/lib/cni/networks/cbr0/10.42.0.99"],
    "/var/lib/cni/networks/cbr0/lock",
  ]) {
    node.write(path, "");
    node.remove(path);
    await node.must(make(path));
  }

  expect(await callInTime(node, "ADD", successor)).toContain("journal.jsonl is not a regular file");
  expect(await node.answer(80)).toBe("new");
  for (const verb of ["CHECK", "DEL"]) await callInTime(node, verb, successor);
});

test("the xtables lock is waited for while there is time", async () => {
  const { node, successor } = await blockedNode({ iptables: "legacy" });
  await node.start(["flock", "/run/xtables.lock", "sh", "-c", "echo locked; sleep 2"], { readsLines: true }).line();
  expect([await callInTime(node, "ADD", successor), await node.answer(80)]).toEqual(["", "new"]);
});

test("thousands of leaked namespaces do not keep a port blocked", async () => {
  const { node, successor } = await blockedNode();
  const input = Array.from({ length: 2000 }, (_, index) => `netns add leaked-${index}\n`).join("");
  await node.must(["ip", "-batch", "-"], { input });
  expect([await callInTime(node, "ADD", successor), await node.answer(80)]).toEqual(["", "new"]);
});

test("nor does a pod with a full routing table", async () => {
  const { node, successor } = await blockedNode();
  const router = await node.startPod("router", { idle: true });
  const routeTo = (index) =>
    `route add blackhole ${20 + (index >> 12)}.${(index >> 4) & 255}.${(index & 15) * 13}.0/24\n`;
  const input = Array.from({ length: 130_000 }, (_, index) => routeTo(index)).join("");
  await node.must(["nsenter", `--net=${router.netns}`, "ip", "-batch", "-"], { input });
  expect([await callInTime(node, "ADD", successor), await node.answer(80)]).toEqual(["", "new"]);
});

test("an ADD removes more dead owners of its port than one batch holds", async () => {
  const node = await useNode();
  await node.startPod("first", { ports: [79], idle: true });
  await litter(
    node,
    absentPods(600).map((pod) => ({ ...pod, ports: [80] })),
  );
  expect([(await node.startPod("new", { ports: [80] })).complaints, await node.answer(80)]).toEqual(["", "new"]);
});

test("a budget that is no number is ignored, with a warning", async () => {
  const { node, successor } = await blockedNode();
  const complaints = await callInTime(node, "ADD", successor, { env: { LEDGER_BUDGET_MS: "5s" } });
  expect([complaints, await node.answer(80)]).toEqual([expect.stringContaining("LEDGER_BUDGET_MS is ignored"), "new"]);
});

test("a pile of leaked result files is not read, and the pod's own still is", async () => {
  const node = await useNode();
  const old = await node.deadPod("old", { ports: [80], recorded: false });
  node.cache(old);
  for (let index = 0; index < 1001; index++)
    for (const name of [`cbr0-${newId()}-eth0`, `cni-loopback-${newId()}-lo`])
      node.write(`/var/lib/cni/results/${name}`, "{}");
  const successor = await node.startPod("new", { ports: [80], recorded: false });

  const { command, ...call } = node.callFor("ADD", successor, "ledger");
  await node.must(["strace", "-fo/run/trace", "-e%file", ...command], call);
  const touched = new Set(node.read("/run/trace").match(/(?<=\/results\/)[\w-]+/g));
  expect([touched, await node.answer(80)]).toEqual([new Set([`cbr0-${old.id}-eth0`]), "new"]);
});
