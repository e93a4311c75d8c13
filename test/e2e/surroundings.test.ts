// What a process inherits from an ordinary host: ignored signals, a clock that went back, an old kernel.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { DATA_DIR } from "../support/node.ts";
import { newId } from "../support/pods.ts";
import { afterRounds } from "../support/watch.ts";

async function blockedPort(node, name = "new", port = 80) {
  await node.deadPod(`before-${name}`, { ports: [port] });
  return node.startPod(name, { ports: [port], recorded: false });
}

test.for(["bun", "pkg"])("%s works with SIGCHLD ignored, and its watch outlives SIGHUP under nohup", async (binary) => {
  const node = await useNode({ binary });
  const ignoring = ["env", "--ignore-signal=CHLD"];
  const { command, ...call } = node.callFor("ADD", await blockedPort(node), "ledger");
  expect(await node.run([...ignoring, ...command], call)).toMatchObject({ status: 0, stderr: "" });
  expect(await node.answer(80)).toBe("new");

  await blockedPort(node, "next", 443);
  const watch = node.start([...ignoring, "nohup", node.binary, "watch", "--interval=100ms"]);
  await node.untilAnswers(443, "next");
  node.signal(watch, "SIGHUP");
  expect(await Promise.race([watch.exited, afterRounds(node, 2)])).toBeUndefined();
});

test("after the clock went back, nothing waits for it to catch up", async () => {
  const node = await useNode();
  await node.leakedPod("leaked", { ports: [80], recorded: false });
  await node.startPod("new", { ports: [80], recorded: false });
  const files = {
    "/var/lib/cni/networks/cbr0/10.42.0.50": `${newId()}\r\neth0`,
    "/var/lib/cni/networks/cbr0/10.42.0.51": "",
    [`/var/lib/cni/results/cbr0-${newId()}-eth0`]: "{",
  };
  for (const [path, text] of Object.entries(files)) node.write(path, text);
  await node.must(["mkdir", "-p", `${DATA_DIR}/lock`]);
  const left = [`${DATA_DIR}/lock`, ...Object.keys(files)];
  await node.must(["touch", "-d", "1 hour", ...left, "/var/lib/cni/networks/cbr0/10.42.0.2"]);

  expect(await node.json("gc", "--all")).toMatchObject({ warnings: [] });
  expect([left.filter(node.exists), await node.answer(80)]).toEqual([[], "new"]);
});

test.for([
  ["bun", "ENOSYS"],
  ["bun", "EPERM"],
  ["pkg", "EPERM"],
])("where %s gets %s from statx, a sweep keeps its lock through a heartbeat", async ([binary, error]) => {
  const node = await useNode({ binary });
  await blockedPort(node);
  const slowOnce = `[ -d ${DATA_DIR}/lock ] && mkdir /run/slept 2>/dev/null && sleep 2; exec $real "$@"`;
  for (const program of ["iptables-save", "iptables-restore"]) node.shim(program, slowOnce);
  const strace = ["strace", "-f", "-o/dev/null", "--seccomp-bpf", "--trace=statx", `--inject=statx:error=${error}`];
  await node.must([...strace, node.binary, "gc"]);
  expect([node.exists("/run/slept"), await node.answer(80)]).toEqual([true, "new"]);
});

test("a snapshot on stdout escapes what would drive a terminal", async () => {
  const node = await useNode();
  const name = "web\u009b2J\u202e\u007f";
  await node.startPod(name, { ports: [80], idle: true, mount: "web" });
  const text = await node.must([node.binary, "snapshot"]);
  expect(text).toMatch(/^[ -~]+\n$/);
  expect(JSON.stringify(JSON.parse(text))).toContain(name);
});
