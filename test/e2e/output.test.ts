// What somebody under stress reads.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { newId } from "../support/pods.ts";

test("doctor leads with the effect and tells of one dead pod once, and gc says where the port goes now", async () => {
  const node = await useNode({ dualStack: true });
  await node.deadPod("old", { ports: [80] });
  node.cache(await node.startPod("new", { ports: [80], recorded: false }));
  const { stdout } = await node.ledger("doctor");
  expect(stdout.match(/^[a-z-]+: .*/gm)).toEqual(["shadowed: 80/tcp is blocked by a dead pod, default/old"]);
  expect(stdout).toMatch(/^80.tcp is dead: 1 finding\. .*\nNot checked: Services/s);
  expect(
    [stdout, (await node.ledger("doctor", "--verbose")).stdout].map((text) => text.includes("first in iptables-nft")),
  ).toEqual([false, true]);
  expect((await node.ledger("gc", "--dry-run")).stdout).toMatch(/^default\/old .* stale +its link/m);
  expect((await node.ledger("gc")).stdout).toMatch(
    /^80\/tcp now reaches new\n80\/tcp \(IPv6\) now reaches new\n.*\ndefault\/old [^\n]* removed +its link/s,
  );
});

test("gc does not say that a port is back while something else still blocks it", async () => {
  const node = await useNode();
  await node.deadPod("old", { ports: [80] });
  await node.startPod("new", { ports: [80], recorded: false, idle: true });
  await node.must(["iptables", "-P", "FORWARD", "DROP"]);
  expect(await node.ledger("gc")).toMatchObject({
    status: 1,
    stdout: expect.not.stringContaining("reaches"),
    stderr: expect.stringContaining("80/tcp is blocked at iptables-nft filter FORWARD"),
  });
});

test("many findings of a kind fit on a screen, and JSON has them all", async () => {
  const node = await useNode();
  for (let last = 2; last < 250; last++) node.write(`/var/lib/cni/networks/cbr0/10.42.0.${last}`, `${newId()}\r\neth0`);
  const lineCount = async (...args) => (await node.ledger(...args, "--grace-seconds", "0")).stdout.split("\n").length;
  expect(await node.findings("--grace-seconds", "0")).toHaveLength(248);
  expect(
    Math.max(await lineCount("doctor"), await lineCount("gc", "--all", "--dry-run"), await lineCount("gc", "--all")),
  ).toBeLessThan(30);
});

test("nothing is claimed that did not happen", async () => {
  const node = await useNode();
  expect((await node.ledger("log")).stdout).toContain("There is no journal");
  const idle = await node.startPod("idle", { ports: [80], recorded: false, idle: true });
  node.cache(idle);
  expect((await node.json("list")).lookedAt.records).toBe(0);
  await node.stopProcess(idle);
  const { stdout } = await node.ledger("gc", "--all", "--id", idle.id, "--force");
  expect([node.exists(node.leaseOf(idle)), stdout]).toEqual([
    true,
    expect.stringContaining("Removed the rules of 1 owner. "),
  ]);
});

test("explain takes an address, or the start of a pod's name", async () => {
  const node = await useNode();
  const pod = await node.startPod("ingress-7d4b9", { ports: [80], idle: true });
  for (const word of [pod.address, "ingress", "default/ing"])
    expect((await node.json("explain", word)).owners).toMatchObject([{ id: pod.id }]);
});

test("a terminal gets colour, unless NO_COLOR is set", async () => {
  const node = await useNode();
  const onTerminal = (env) =>
    node.must(["script", "--quiet", "--command", `${node.binary} doctor`, "/dev/null"], { env });
  const outputs = [
    await onTerminal({ TERM: "xterm" }),
    await onTerminal({ TERM: "xterm", NO_COLOR: "1" }),
    (await node.ledger("doctor")).stdout,
  ];
  expect(outputs.map((text) => text.includes("\u001b[32mNo findings."))).toEqual([true, false, false]);
});
