// Nodes that lack what the binary takes for granted.

import { appendFileSync, copyFileSync, readdirSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { loaderOf } from "../../src/install/libc.ts";
import { makeBareRoot, podOn } from "../support/bare-root.ts";
import { useNode } from "../support/fixture.ts";
import { CONFLIST } from "../support/node.ts";
import { eventually } from "../support/processes.ts";
import { imageOf } from "../support/releases.ts";

const PLUGIN = "/opt/cni/bin/ledger";

test("a node without glibc or a shell is rescued from the image, installed, mended, upgraded and left as it was", async () => {
  const node = await useNode({ installed: false });
  const before = [node.read(CONFLIST), node.list("/opt/cni/bin")];
  const root = await makeBareRoot(node);
  const pod = await podOn(node, root, (await imageOf(node.binary, "test")).archive);
  const ledger = (...args) => node.must([...pod, ...args]);
  const inRoot = (command, more) => node.run(["chroot", root, ...command], more);
  const copies = () => node.list("/opt/cni/bin").filter((name) => name.startsWith(".ledger-"));
  copyFileSync(node.binary, join(root, "plain"));
  expect((await inRoot(["/plain", "--version"])).status).toBe(127);

  await node.deadPod("old", { ports: [80] });
  const web = await node.startPod("web", { ports: [80] });
  expect(await node.isSilent(80)).toBe(true);
  await ledger("gc");
  expect(await node.answer(80)).toBe("web");

  await ledger("install");
  expect((await inRoot([PLUGIN, "--verify"])).stdout).toContain("can work here");
  node.conflist = JSON.parse(node.read(CONFLIST));
  await node.kill(web);
  const next = await node.startPod("next", { ports: [80], recorded: false });
  const { command, ...call } = node.callFor("ADD", next, "ledger");
  expect([await inRoot(command, call), await node.answer(80)]).toMatchObject([{ status: 0, stderr: "" }, "next"]);
  await ledger("gc", "--all");
  expect(JSON.parse(await ledger("doctor", "--json"))).toMatchObject({ findings: [], unchecked: [] });

  const watch = node.start([...pod, "watch", "--keep-installed", "--interval=1h"]);
  await eventually("it has swept", () => node.exists("/var/lib/cni/ledger/sweeps/whole.json") && watch.output.stdout);
  expect((await node.run([...pod, "uninstall", "--dry-run"])).stderr).toContain("will install it again");
  rmSync(node.path(`/opt/cni/bin/${copies()[0]}/libc.so.6`));
  await eventually("the plugin runs again", async () => (await inRoot([PLUGIN, "--verify"])).status === 0);
  node.signal(watch, "SIGTERM");
  await watch.exited;

  // Two upgrades, each with another C library. That of the plugin which goes is kept for the calls that are starting.
  const image = pod[1];
  for (const _ of [1, 2]) {
    appendFileSync(join(image, "libc/libm.so.6"), "\0");
    const loader = loaderOf(node.path(PLUGIN));
    await ledger("install");
    expect(loaderOf(node.path(PLUGIN))).not.toBe(loader);
    expect([copies().length, (await inRoot([PLUGIN, "--verify"])).status]).toEqual([2, 0]);
  }

  await node.cni("DEL", next);
  await ledger("uninstall");
  expect([node.read(CONFLIST), node.list("/opt/cni/bin")]).toEqual(before);
});

test("on a node with glibc the image installs the plain binary, and one that the CPU kills names the other image", async () => {
  const node = await useNode({ installed: false });
  const pod = await podOn(node, "/", (await imageOf(node.binary, "test")).archive);
  await node.must([...pod, "install"]);
  expect([loaderOf(node.path(PLUGIN)), readdirSync(node.path("/opt/cni/bin")).join()]).toEqual([
    loaderOf(node.binary),
    expect.not.stringContaining(".ledger-"),
  ]);

  const illegal = "#!/bin/sh\nkill -ILL $$\n";
  writeFileSync(node.path(PLUGIN), illegal);
  expect((await node.ledger("doctor")).stdout).toContain("install ledger-pkg");
  writeFileSync(join(pod[1], "libc/ledger-ld.so"), illegal);
  expect(await node.run([...pod, "gc"])).toMatchObject({ status: 1, stderr: expect.stringContaining("ends in -pkg") });
});

test("where no memory may become executable, install changes nothing and names the remedy", async () => {
  const node = await useNode({ installed: false });
  const before = [node.read(CONFLIST), node.list("/opt/cni/bin")];
  // Bun then does as it does under MemoryDenyWriteExecute, which only Linux 6.3 could set here.
  const env = { BUN_JSC_useJIT: "0" };
  for (const command of ["--verify", "install"])
    expect(await node.run([node.binary, command], { env })).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("MemoryDenyWriteExecute"),
    });
  expect([node.read(CONFLIST), node.list("/opt/cni/bin")]).toEqual(before);
});
