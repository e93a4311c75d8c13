import { chmodSync, lstatSync, readdirSync, readFileSync, statSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startContainerd } from "../support/containerd.ts";
import { useNode } from "../support/fixture.ts";
import { CONFLIST, DATA_DIR } from "../support/node.ts";
import { ROOT } from "../support/paths.ts";
import { conflistWith } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";

const BINARY = "/opt/cni/bin/ledger";
const typesIn = (text) => JSON.parse(text).plugins.map(({ type }) => type);

test("on containerd: install beside running pods, stay installed, heal, and uninstall, with no failed probe", async () => {
  const node = await useNode({ containers: true, installed: false });
  const containerd = await startContainerd(node);
  const original = node.read(CONFLIST);
  await containerd.runPod("steady", ["81:80"]);
  await containerd.crash(await containerd.runPod("old", [80]));
  await containerd.runPod("new", [80]);
  const stopProbing = node.keepProbing({ 81: "steady" });

  expect((await node.ledger("install")).stdout).toMatch(/\+ +\{"type": "ledger".*Adopted 3 .*ledger gc/s);
  expect(await node.isSilent(80)).toBe(true);
  const installed = node.read(CONFLIST);
  const later = await eventually("containerd has read the conflist", async () => {
    const pod = await containerd.runPod("later", [], { bare: true });
    if (node.recordFileOf(pod)) return pod;
    await containerd.removePod(pod);
  });

  node.write(CONFLIST, original);
  const watch = node.start([node.binary, "watch", "--interval", "200ms", "--keep-installed"]);
  await eventually("the port is healed", async () => (await node.answer(80, { timeout: 300 })) === "new");
  expect(node.read(CONFLIST)).toBe(installed);
  node.write(CONFLIST, original);
  await eventually("the entry is back again", () => node.read(CONFLIST) === installed);
  node.signal(watch, "SIGTERM");
  expect([(await watch.exited).status, node.read(CONFLIST)]).toEqual([0, installed]);

  expect((await node.ledger("uninstall")).stdout).toMatch(/stays, because .* default\/later/);
  expect([node.read(CONFLIST), node.exists(BINARY)]).toEqual([original, true]);
  await containerd.removePod(later);
  expect((await node.ledger("uninstall")).stdout).toContain(`Removed ${BINARY}`);

  const last = await containerd.runPod("last", ["82:80"]);
  expect([await node.answer(80), await node.answer(82)]).toEqual(["new", "last"]);
  await containerd.removePod(last);
  const { probes, failures } = await stopProbing();
  expect([probes > 0, failures, await node.hasRules(last)]).toEqual([true, [], false]);
});

test("install is idempotent, keeps the mode and the symlink, and a dry run writes nothing", async () => {
  const node = await useNode({ installed: false });
  const original = Buffer.from(
    JSON.stringify({ note: "caf\xe9", ...node.conflist }, undefined, "\t").replaceAll("\n", "\r\n"),
    "latin1",
  );
  node.remove(CONFLIST);
  node.write("/etc/cni/real.json", original);
  chmodSync(node.path("/etc/cni/real.json"), 0o640);
  symlinkSync("../real.json", node.path(CONFLIST));

  expect((await node.ledger("install", "--dry-run")).stdout).toMatch(/Would copy.*\+\t\t\{"type": "ledger"/s);
  expect([readFileSync(node.path(CONFLIST)), node.exists(BINARY), node.exists(DATA_DIR)]).toEqual([
    original,
    false,
    false,
  ]);

  expect(await node.json("install", "--mode", "report")).toMatchObject({ copied: true, entry: { mode: "report" } });
  expect(await node.json("install")).toMatchObject({ copied: false, diff: "", entry: { mode: "report" } });
  expect((await node.json("install", "--mode", "enforce")).entry.mode).toBe("enforce");
  expect([lstatSync(node.path(CONFLIST)).isSymbolicLink(), statSync(node.path(CONFLIST)).mode & 0o777]).toEqual([
    true,
    0o640,
  ]);

  await node.must([BINARY, "uninstall"]);
  expect([readFileSync(node.path(CONFLIST)), node.exists(BINARY), node.list("/etc/cni")]).toEqual([
    original,
    false,
    ["net.d", "real.json"],
  ]);
});

test("an upgrade replaces the binary while it runs, and disturbs no pod", async () => {
  const [node, other] = [await useNode({ installed: false }), await useNode({ binary: "pkg" })];
  await node.startPod("web", { ports: [80] });
  await node.must([other.binary, "install"]);
  const watch = node.start([BINARY, "watch"], { readsLines: true });
  await watch.line();

  expect((await node.json("install")).copied).toBe(true);
  expect([statSync(node.path(BINARY)).size, watch.child.exitCode, await node.answer(80)]).toEqual([
    statSync(node.binary).size,
    null,
    "web",
  ]);
});

test.each([
  ["not valid JSON", '{"name": "cbr0", "plugins": [{"type": "portmap"},]}'],
  ["byte order mark", `\uFEFF${JSON.stringify(conflistWith({ installed: false }))}`],
  ["no portmap", '{"cniVersion": "1.0.0", "name": "cbr0", "plugins": [{"type": "bridge"}]}'],
  ["no portmap", '{"cniVersion": "1.0.0", "name": "cbr0", "type": "bridge"}'],
  ["cniVersion must be", '{"cniVersion": "0.2.0", "name": "cbr0", "plugins": [{"type": "portmap"}]}'],
])("a conflist is refused and left as it was: %s", async (cause, text) => {
  const node = await useNode({ installed: false });
  node.write(CONFLIST, text);
  expect(await node.ledger("install")).toMatchObject({ status: 1, stderr: expect.stringContaining(cause) });
  expect([node.read(CONFLIST), node.exists(BINARY)]).toEqual([text, false]);
});

test("the conflist is not touched if the binary cannot run where it was put", async () => {
  const node = await useNode({ installed: false });
  await node.must(["mount", "-o", "remount,bind,noexec", "/opt/cni"]);
  expect((await node.ledger("install")).status).toBe(1);
  expect(typesIn(node.read(CONFLIST))).toEqual(["bridge", "portmap"]);
});

test("install finds k3s's directories, and later commands remember custom ones", async () => {
  const node = await useNode({ installed: false });
  const k3s = "/var/lib/rancher/k3s";
  for (const path of [`${k3s}/agent/etc/cni/net.d/10-flannel.conflist`, "/run/conf/10.conflist"])
    node.write(path, node.read(CONFLIST));
  node.write(`${k3s}/data/cni/portmap`, "");
  expect(await node.json("install", "--dry-run")).toMatchObject({ platform: "k3s", binary: `${k3s}/data/cni/ledger` });

  await node.must([node.binary, "install", "--conf-dir", "/run/conf", "--bin-dir", "/opt/cni/bin"]);
  expect(await node.json("uninstall")).toMatchObject({
    conflists: ["/run/conf/10.conflist"],
    binary: BINARY,
    removed: true,
  });
});

test.each(readdirSync(join(ROOT, "conflist-examples")))("the example %s is sound, and protects a pod", async (file) => {
  const node = await useNode();
  const conflist = JSON.parse(readFileSync(join(ROOT, "conflist-examples", file), "utf8"));
  // flannel and Calico need a cluster, so bridge makes the pods in their place. tuning and bandwidth have nothing to do.
  const main = conflist.plugins[0].type === "bridge" ? conflist.plugins[0] : node.conflist.plugins[0];
  node.setConflist(conflist);
  expect((await node.json("doctor")).findings).toEqual([]);

  node.setConflist({ ...conflist, plugins: [main, ...conflist.plugins.slice(1)] });
  const old = await node.deadPod("old", { ports: [80] });
  expect((await node.startPod("new", { ports: [80] })).complaints).toBe("");
  expect([await node.answer(80), await node.hasRules(old)]).toEqual(["new", false]);
});
