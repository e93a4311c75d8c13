// Chains that are more, or less, than one conflist in the conf directory.

import { statSync, symlinkSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { startContainerd } from "../support/containerd.ts";
import { useNode } from "../support/fixture.ts";
import { startMultusDaemon } from "../support/multus.ts";
import { CONFLIST } from "../support/node.ts";
import { conflistWith } from "../support/pods.ts";

const BINARY = "/opt/cni/bin/ledger";
const DROP_IN = "/etc/cni/net.d/cbr0/99-ledger.conf";
const ENTRY = { type: "ledger", capabilities: { portMappings: true } };

/** Whether the runtime really calls ledger: a successor must get its dead predecessor's port. */
async function expectToProtect(node, containerd) {
  const old = await containerd.runPod("old", [80]);
  await containerd.crash(old);
  const successor = await containerd.runPod("new", [80]);
  expect(await node.answer(80)).toBe("new");
  await containerd.removePod(old);
  return successor;
}

describe.each([
  ["the machine's containerd", undefined],
  ["containerd 2", "sid"],
])("%s", (_, suite) => {
  test("tells install its own directories, and is made to notice a conflist behind a symlink", async () => {
    const node = await useNode({ containers: true, installed: false, suite });
    const binDir = "/var/lib/plugins";
    const confDir = "/var/lib/net.d";
    node.providePlugins(binDir);
    node.write(`${confDir}/.keep`, "");
    node.write("/var/lib/real.json", node.read(CONFLIST));
    symlinkSync("../real.json", node.path(`${confDir}/10.conflist`));
    const containerd = await startContainerd(node, { binDir, confDir });
    await containerd.runPod("steady", [], { bare: true });

    expect(await node.json("install")).toMatchObject({
      platform: "containerd",
      binaries: [`${binDir}/ledger`],
      confirmation: { state: "loaded" },
    });
    await expectToProtect(node, containerd);
    expect(await node.findings()).toEqual([]);

    node.remove(`${binDir}/ledger`);
    expect((await node.json("doctor")).findings).toMatchObject([
      { code: "tool-missing", message: expect.stringContaining(binDir) },
    ]);
    await node.must([node.binary, "uninstall"]);
    await containerd.runPod("last", ["81:80"]);
    expect(await node.answer(81)).toBe("last");
  });
});

describe("drop-ins", () => {
  test("containerd 2 runs one through a rewrite of the conflist, never twice, and uninstall takes it away", async () => {
    const node = await useNode({ containers: true, installed: false, suite: "sid" });
    const containerd = await startContainerd(node);
    const original = node.read(CONFLIST);
    await node.must([node.binary, "install"]);
    expect(await node.json("install", "--drop-in")).toMatchObject({
      dropIn: DROP_IN,
      confirmation: { state: "loaded" },
    });
    expect(node.read(CONFLIST)).toBe(original);

    node.setConflist(node.conflist);
    const pod = await expectToProtect(node, containerd);
    await node.must([node.binary, "watch", "--once", "--keep-installed"]);
    expect([node.read(CONFLIST), await node.findings()]).toEqual([original, []]);
    expect(node.journal().filter(({ event, id }) => event === "add" && id === pod.id)).toHaveLength(1);

    expect((await node.json("uninstall")).complete).toBe(true);
    expect([node.list("/etc/cni/net.d"), node.exists(BINARY)]).toEqual([["10-test.conflist"], false]);
    await containerd.removePod(pod);
    await containerd.runPod("last", [80]);
    expect(await node.answer(80)).toBe("last");
  });

  test("one that was written by hand is loaded by install, and keeps its mode", async () => {
    const node = await useNode({ containers: true, installed: false, suite: "sid" });
    const containerd = await startContainerd(node);
    const path = "/etc/cni/net.d/cbr0/50-mine.conf";
    const text = JSON.stringify({ ...ENTRY, mode: "report" }, undefined, 2);
    symlinkSync(node.binary, node.path(BINARY));
    node.write(path, text);
    expect((await node.json("doctor")).findings).toMatchObject([
      { code: "not-in-chain", message: expect.stringContaining("has not loaded") },
    ]);
    expect(await node.json("install")).toMatchObject({ diff: "", dropIn: path, confirmation: { state: "loaded" } });

    const old = await containerd.runPod("old", [80]);
    await containerd.crash(old);
    await node.must([node.binary, "watch", "--once", "--keep-installed"]);
    expect([await node.hasRules(old), node.read(path), node.read(CONFLIST)]).toEqual([
      true,
      text,
      expect.not.stringContaining("ledger"),
    ]);
  });

  test("a runtime that loads none gets the entry inline, with the drop-in's keys", async () => {
    const node = await useNode({ containers: true, installed: false });
    const containerd = await startContainerd(node);
    expect(await node.ledger("install", "--drop-in")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("containerd 2.1"),
    });
    node.write(DROP_IN, JSON.stringify({ ...ENTRY, graceSeconds: 7 }));
    expect(await node.findings()).toEqual(["not-in-chain"]);
    await node.must([node.binary, "install"]);
    expect([node.exists(DROP_IN), JSON.parse(node.read(CONFLIST)).plugins[2].graceSeconds]).toEqual([false, 7]);
    await expectToProtect(node, containerd);
  });

  test("a broken one stops install before the runtime is made to load it", async () => {
    const node = await useNode({ installed: false });
    node.write("/etc/cni/net.d/cbr0/50-half.conf", '{"type": ');
    expect(await node.ledger("install")).toMatchObject({ status: 1, stderr: expect.stringContaining("50-half.conf") });
    expect([node.exists(BINARY), await node.findings()]).toEqual([false, ["bad-config", "not-in-chain"]]);
  });
});

test("an install that keeps containerd from starting pods is rolled back, and watch does not keep trying", async () => {
  const node = await useNode({ containers: true, installed: false, suite: "sid", cniVersion: "1.1.0" });
  // It sees another directory at that path than we do, and since 2.0.1 it asks each plugin for its STATUS.
  node.providePlugins("/var/lib/private");
  const wrapper = ["unshare", "--mount", "--propagation", "unchanged", "sh", "-c"];
  const script = 'mount --make-private /opt/cni && mount --bind /var/lib/private /opt/cni/bin && exec "$@"';
  const containerd = await startContainerd(node, { wrapper: [...wrapper, script, "-"] });
  const original = node.read(CONFLIST);

  expect(await node.ledger("install")).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/taken back, since containerd.*ledger/),
  });
  const { ino } = statSync(node.path(CONFLIST));
  expect((await node.ledger("watch", "--once", "--keep-installed")).stdout).toContain("taken back");
  expect([node.read(CONFLIST), statSync(node.path(CONFLIST)).ino]).toEqual([original, ino]);
  await containerd.runPod("web", [80]);
  expect(await node.answer(80)).toBe("web");
});

test("uninstall keeps the binary while a frozen containerd may still have the chain", async () => {
  const node = await useNode({ containers: true });
  const containerd = await startContainerd(node);
  containerd.signal("SIGSTOP");
  expect(await node.json("uninstall")).toMatchObject({
    complete: false,
    problems: [expect.stringContaining("does not say")],
  });
  containerd.signal("SIGCONT");
  expect(await node.json("uninstall")).toMatchObject({ complete: true, removed: true });
});

test.each([
  ["thin", (delegate) => ({ type: "multus", delegates: [delegate] }), 1],
  ["thick", () => ({ type: "multus-shim", clusterNetwork: "/host/etc/cni/net.d/10-test.conflist" }), 0],
])("under %s Multus, the entry goes into its delegate and comes out again", async (_, entryFor, copies) => {
  const node = await useNode({ installed: false, containers: true });
  await startMultusDaemon(node);
  const multus = "/etc/cni/net.d/00-multus.conf";
  node.write(multus, JSON.stringify({ cniVersion: "1.0.0", name: "multus", ...entryFor(node.conflist) }, undefined, 2));
  const originals = [multus, CONFLIST].map(node.read);
  expect(await node.findings()).toContain("not-in-chain");

  await node.must([node.binary, "install"]);
  const chains = [JSON.parse(node.read(CONFLIST)), ...(JSON.parse(node.read(multus)).delegates ?? [])];
  expect(chains.map(({ plugins }) => plugins[2])).toEqual(Array(1 + copies).fill(ENTRY));
  expect(await node.findings()).not.toContain("not-in-chain");
  await node.must([node.binary, "uninstall"]);
  expect([multus, CONFLIST].map(node.read)).toEqual(originals);
});

test("a network in one of nerdctl's subdirectories is checked, installed into and uninstalled", async () => {
  const node = await useNode();
  const app = conflistWith({ name: "app", installed: false, subnet: "10.44.0.0/24", bridge: { bridge: "br-app" } });
  const path = "/etc/cni/net.d/default/nerdctl-app.conflist";
  node.write(path, JSON.stringify(app));
  node.write("/etc/cni/net.d/whereabouts.d/whereabouts.conf", "{}");
  await node.cni("ADD", await node.sandbox("web", { ports: [80], byPid: true, idle: true }), {
    conflist: app,
    env: { CNI_ARGS: "" },
  });
  expect((await node.json("doctor")).findings).toMatchObject([
    { code: "not-in-chain", fix: "ledger install --network app" },
  ]);
  await node.must([node.binary, "install", "--network", "app"]);
  expect(await node.findings()).toEqual([]);
  await node.must([node.binary, "uninstall"]);
  expect(node.read(path)).toBe(JSON.stringify(app));
});

test.each(["its conflist", "its cached config"])(
  "a network's leases are found where %s keeps them, and go back there",
  async (where) => {
    const node = await useNode();
    const conflist = conflistWith({ name: "other", subnet: "10.44.0.0/24", bridge: { bridge: "other0" } });
    conflist.plugins[0].ipam.dataDir = "/var/run/cni";
    const live = await node.startPod("live", { conflist, idle: true, ifname: "net1" });
    const dead = await node.deadPod("dead", { conflist });
    if (where === "its conflist") node.write("/etc/cni/net.d/20-other.conflist", JSON.stringify(conflist));
    else node.cache(live, { conflist, ifname: "net1" });
    const leased = () => [live, dead].map(({ address }) => node.exists(`/run/cni/other/${address}`));

    expect(await node.findings()).toEqual(["leaked-lease"]);
    await node.must([node.binary, "gc", "--all"]);
    expect(leased()).toEqual([true, false]);
    await node.must([node.binary, "undo", dead.id]);
    expect(leased()).toEqual([true, true]);
  },
);
