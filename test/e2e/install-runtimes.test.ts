// `install` under runtimes that cannot say what they have loaded, and beside other writers of the conflist.

import { describe, expect, test } from "vitest";
import { startContainerd } from "../support/containerd.ts";
import { useNode } from "../support/fixture.ts";
import { inCgroup, startMultusDaemon } from "../support/multus.ts";
import { CONFLIST, DATA_DIR } from "../support/node.ts";
import { conflistWith } from "../support/pods.ts";
import {
  asCilium,
  asLinkerd,
  CRIO_SOCKET,
  startConflistOwner,
  startCriDockerd,
  startCrio,
} from "../support/stand-ins.ts";
import { afterRounds, eventsOf, fetchFrom, LISTEN, probe, SOON, sampleOf } from "../support/watch.ts";

const BINARY = "/opt/cni/bin/ledger";
const DROP_IN = "/etc/cni/net.d/cbr0/99-ledger.conf";
const BIN = "/var/lib/plugins";
const CONF = "/var/lib/net.d";

/** The standard directories stay as they are, as a decoy. */
async function nodeWithOwnDirs() {
  const node = await useNode({ installed: false });
  node.providePlugins(BIN);
  node.write(`${CONF}/10.conflist`, node.read(CONFLIST));
  return node;
}

async function expectRefusal(node, cause, ...flags) {
  const original = node.read(CONFLIST);
  expect(await node.ledger("install", ...flags)).toMatchObject({ status: 1, stderr: expect.stringMatching(cause) });
  expect([node.read(CONFLIST), node.exists(BINARY)]).toEqual([original, false]);
}

describe("CRI-O", () => {
  test("has its directories and its default network from /config, and confirms nothing", async () => {
    const node = await nodeWithOwnDirs();
    node.write(`${CONF}/05-other.conflist`, JSON.stringify(conflistWith({ name: "other", installed: false })));
    await startCrio(node, { confDir: CONF, binDirs: ["/var/lib/empty/", `${BIN}/`], network: "cbr0" });
    expect(await node.json("install")).toMatchObject({
      conflist: `${CONF}/10.conflist`,
      binaries: [`${BIN}/ledger`],
      confirmation: { state: "untold" },
    });
    expect([node.exists(BINARY), await node.findings()]).toEqual([false, []]);
    node.remove(`${BIN}/ledger`);
    expect(await node.findings()).toEqual(["tool-missing"]);
  });

  test("gets the entry in its stock network, which has no portmap", async () => {
    const node = await useNode({ installed: false, name: "crio" });
    node.setConflist({ ...node.conflist, plugins: node.conflist.plugins.slice(0, 1) });
    const stock = node.read(CONFLIST);
    await startCrio(node, { binDirs: ["/opt/cni/bin/"] });
    expect(await node.findings()).toEqual(["not-in-chain"]);
    expect((await node.json("install")).binaries).toEqual([BINARY]);
    const types = JSON.parse(node.read(CONFLIST)).plugins.map(({ type }) => type);
    expect([types, await node.findings()]).toEqual([["bridge", "ledger"], []]);
    await node.must([node.binary, "uninstall"]);
    expect(node.read(CONFLIST)).toBe(stock);
  });

  test("passes over a network that lacks a plugin, and takes a sample network that it is told to", async () => {
    const node = await useNode();
    node.write("/etc/cni/net.d/20-crio-bridge.conflist", JSON.stringify(conflistWith({ name: "crio" })));
    await startCrio(node, { binDirs: ["/opt/cni/bin/"] });
    expect(await node.findings()).toEqual([]);
    node.setConflist(conflistWith({ bridge: { type: "calico" } }));
    expect((await node.json("doctor")).findings[0].message).toContain("passes over a network that lacks a plugin");
    node.write(`${CRIO_SOCKET}.config`, node.read(`${CRIO_SOCKET}.config`).replace('network = ""', 'network = "crio"'));
    expect(await node.findings()).not.toContain("wrong-network");
  });

  test("may be given the plugin in any of its plugin_dirs, and in no directory that it does not search", async () => {
    const node = await useNode({ installed: false });
    for (const dir of ["/var/lib/mine", "/var/lib/slip"]) node.write(`${dir}/.keep`, "");
    await startCrio(node, { binDirs: ["/opt/cni/bin/", "/var/lib/mine/"] });
    await expectRefusal(node, /slip has none of the plugins of cbr0/, "--bin-dir=/var/lib/slip");
    expect((await node.json("install", "--bin-dir=/var/lib/mine")).binaries).toEqual(["/var/lib/mine/ledger"]);
    expect(await node.findings()).toEqual([]);
  });

  test("is refused where its directories lack one of the chain's plugins, as when it sees other files than we do", async () => {
    const node = await nodeWithOwnDirs();
    node.remove(`${BIN}/bridge`);
    await startCrio(node, { binDirs: [BIN] });
    await expectRefusal(node, /looks in \/var\/lib\/plugins, where there is no bridge.*--bin-dir/);
  });

  test("that does not tell is not guessed at, but its entry can always be switched to report mode", async () => {
    const node = await useNode({ installed: false });
    await startCrio(node);
    await expectRefusal(node, /CRI-O at \S+ does not say where it looks for plugins \(HTTP 404.*--bin-dir/);
    await node.must([node.binary, "install", "--bin-dir=/opt/cni/bin"]);
    node.remove(DATA_DIR);
    expect((await node.json("install", "--mode=report")).entry.mode).toBe("report");
  });
});

test.for([
  ["that listens itself", false],
  ["whose socket is systemd's", true],
])("cri-dockerd %s has its directories from its command line", async ([, isActivated]) => {
  const node = await nodeWithOwnDirs();
  const flags = ["--network-plugin", "cni", "--cni-conf-dir", CONF, `--cni-bin-dir=/var/lib/empty,${BIN}`];
  await startCriDockerd(node, flags, { isActivated });
  expect(await node.json("install", "--dry-run")).toMatchObject({
    conflist: `${CONF}/10.conflist`,
    binaries: [`${BIN}/ledger`],
  });
});

describe("where no runtime answers", () => {
  test.for([
    ["/var/lib/kubelet/config.yaml", "", /kubelet shows a Kubernetes node.*--bin-dir/],
    ["/run/containers.conf", '[network]\ncni_plugin_dirs = ["/srv/cni"]\n', /sets cni_plugin_dirs.*--bin-dir/],
  ])("%s keeps install from guessing", async ([path, text, cause]) => {
    const node = await useNode({ installed: false });
    node.write(path, text);
    await node.must(["install", "-D", path, "/etc/containers/containers.conf"]);
    await expectRefusal(node, cause);
  });

  test("a directory that has portmap but not the chain's other plugins is passed over", async () => {
    const node = await useNode({ installed: false });
    node.remove("/opt/cni/bin/host-local");
    expect((await node.json("install", "--dry-run")).binaries).toEqual(["/usr/lib/cni/ledger"]);
    await node.must(["rm", "/usr/lib/cni/bridge"]);
    await expectRefusal(node, /has all of bridge, portmap, host-local.*--bin-dir/);
  });
});

test("containerd confirms no network that it has not loaded, and no entry that was taken back", async () => {
  const node = await useNode({ containers: true, installed: false });
  node.write("/etc/cni/net.d/20-other.conflist", JSON.stringify(conflistWith({ name: "other", installed: false })));
  await startContainerd(node);
  expect((await node.ledger("install", "--network=other")).stdout).toContain("Not confirmed");
  await startConflistOwner(node, asCilium);
  expect(await node.ledger("install")).toMatchObject({
    status: 1,
    stdout: "",
    stderr: expect.stringMatching(/takes the entry back at once.*--drop-in.*cni.exclusive=false.*--sweep-only/),
  });
});

describe("beside an owner that takes the entry back", () => {
  test("watch backs off, sweeps in its own mode, is ready, and installs once it can", async () => {
    const node = await useNode({ ledger: { mode: "report" } });
    const dead = await node.deadPod("dead", { ports: [80] });
    node.setConflist(conflistWith({ installed: false }));
    const owner = await startConflistOwner(node, asCilium);
    node.start([node.binary, "watch", "--interval=100ms", "--keep-installed", "--mode=enforce", LISTEN]);
    await afterRounds(node, 20);
    expect([await node.hasRules(dead), owner.rewrites() <= 4]).toEqual([false, true]);
    expect(await probe(node, "/readyz")).toMatch(/^200 ok, the owner of \S+ takes the entry back/);
    expect(sampleOf(await fetchFrom(node, "/metrics"), "ledger_in_chain")).toBe(0);

    await owner.stop();
    await expect.poll(() => probe(node, "/readyz"), { ...SOON, timeout: 100_000 }).toBe("200 ok");
  });

  test("so does the timer, and a drop-in is tried at once", async () => {
    const node = await useNode({ installed: false });
    const owner = await startConflistOwner(node, asCilium);
    const round = (...flags) => node.must([node.binary, "watch", "--once", "--keep-installed", ...flags]);
    for (let rounds = 0; rounds < 6; rounds++) await round();
    expect(owner.rewrites()).toBeLessThan(5);
    await round("--drop-in");
    expect(node.exists(DROP_IN)).toBe(true);
  });
});

test("an install is rolled back also when Linkerd has reformatted the file", async () => {
  const node = await useNode({ installed: false });
  node.write(CONFLIST, asLinkerd(node.read(CONFLIST)));
  node.write(`${CRIO_SOCKET}.breaks`, CONFLIST);
  await startCrio(node, { binDirs: ["/opt/cni/bin"] });
  const linkerd = await startConflistOwner(node, asLinkerd);
  expect(await node.ledger("install")).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/taken back, since CRI-O.*the test says no\n/),
  });
  expect([JSON.parse(node.read(CONFLIST)), linkerd.rewrites() > 0]).toEqual([node.conflist, true]);
});

describe("thick Multus", () => {
  async function underMultus(version, clusterNetwork = "/host/etc/cni/net.d/10-test.conflist") {
    const node = await useNode({ installed: false, containers: true });
    const config = { cniVersion: "1.0.0", name: "multus", type: "multus-shim", clusterNetwork };
    node.write("/etc/cni/net.d/00-multus.conf", JSON.stringify(config));
    node.write(
      "/opt/cni/bin/multus-shim",
      `#!/bin/sh\necho 'multus-shim: version:${version}(clean), commit:1.2'`,
      0o755,
    );
    return node;
  }

  test("from 4.2.1 takes a drop-in, whatever the runtime is", async () => {
    const node = await underMultus("v4.2.1");
    await Promise.all([startCriDockerd(node, []), startMultusDaemon(node)]);
    expect(await node.json("install", "--drop-in", "--dry-run")).toMatchObject({ dropIn: DROP_IN, warnings: [] });
    node.write(DROP_IN, JSON.stringify({ type: "ledger" }));
    node.write(BINARY, `#!/bin/sh\nexec ${node.binary} "$@"`, 0o755);
    expect(await node.findings()).toEqual([]);
  });

  test("gets no entry until its memory limit is known to be enough, and watch sweeps meanwhile", async () => {
    const node = await underMultus("v4.2.1");
    await expectRefusal(node, /no multus-daemon runs/);
    const setLimit = await startMultusDaemon(node);
    await setLimit("container", 50);
    await expectRefusal(node, /limit of 50Mi.*to 768Mi/);
    expect((await node.json("doctor")).findings).toMatchObject([
      { code: "not-in-chain", fix: expect.stringMatching(/to 768Mi; then run "ledger install"$/) },
    ]);

    await setLimit("container", 768);
    await setLimit("pod", 767);
    const dead = await node.deadPod("dead", { ports: [80] });
    // As the chart's pod, whose cgroup namespace does not hold Multus's cgroup.
    const pod = [...(await inCgroup(node, "kubepods/ledger/watch")), "unshare", "--cgroup"];
    const watch = node.start([...pod, node.binary, "watch", "--interval=100ms", "--keep-installed", LISTEN]);
    await afterRounds(node, 1);
    expect(await probe(node, "/readyz")).toMatch(/^200 .*limit of 767Mi/);
    expect([await node.hasRules(dead), node.exists(BINARY)]).toEqual([false, false]);
    await setLimit("pod", 768);
    await expect.poll(() => node.read(CONFLIST), SOON).toContain('"ledger"');
    node.signal(watch, "SIGTERM");
    await watch.exited;

    await setLimit("container", 50);
    expect((await node.json("install", "--mode=report")).warnings).toEqual([expect.stringContaining("50Mi")]);
    expect(JSON.parse(node.read(CONFLIST)).plugins[2].mode).toBe("report");
  });

  test.for([["v4.2.0"], ["master@git"], ["v4.3.0", "cbr0"]])("%s %s takes none", async ([version, clusterNetwork]) => {
    const node = await underMultus(version, clusterNetwork);
    await startMultusDaemon(node);
    await expectRefusal(node, /needs a Multus whose --version says 4.2.1/, "--drop-in");
    node.write(DROP_IN, JSON.stringify({ type: "ledger" }));
    expect(await node.findings()).toEqual(["not-in-chain"]);
  });
});

test("install says when nothing will keep it installed, and it and watch set collectAll", async () => {
  const node = await useNode({ installed: false });
  const collectAll = () => JSON.parse(node.read(CONFLIST)).plugins[2].collectAll;
  expect((await node.ledger("install", "--all")).stdout).toMatch(/Nothing will put the entry back.*ledger.timer/s);
  expect(collectAll()).toBe(true);
  await node.must([node.binary, "install", "--no-all"]);
  expect(collectAll()).toBe(false);

  const dead = await node.deadPod("dead", { ports: [80] });
  const watch = node.start([node.binary, "watch", "--interval=100ms", "--keep-installed", "--all"]);
  await afterRounds(node, 1);
  expect([collectAll(), node.exists(`/var/lib/cni/networks/cbr0/${dead.address}`)]).toEqual([true, false]);
  expect((await node.ledger("install")).stdout).not.toContain("ledger.timer");
  expect(eventsOf(watch).filter(({ event }) => event === "error")).toEqual([]);
});
