import { chmodSync, lstatSync, readdirSync, readFileSync, statSync, symlinkSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { startContainerd } from "../support/containerd.ts";
import { useNode } from "../support/fixture.ts";
import { CONFLIST, DATA_DIR } from "../support/node.ts";
import { ROOT } from "../support/paths.ts";
import { conflistWith } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";
import { SEED, seeded, sized } from "../support/sizes.ts";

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

  expect((await node.ledger("install")).stdout).toMatch(
    /\+ +\{"type": "ledger".*Confirmed: containerd.*Adopted 3 .*ledger gc/s,
  );
  expect(await node.isSilent(80)).toBe(true);
  const installed = node.read(CONFLIST);
  const later = await containerd.runPod("later", [], { bare: true });
  expect(node.recordFileOf(later)).toBeDefined();

  node.write(CONFLIST, original);
  const watch = node.start([node.binary, "watch", "--interval", "200ms", "--keep-installed"]);
  await eventually("the port is healed", async () => (await node.answer(80, { timeout: 300 })) === "new");
  expect(node.read(CONFLIST)).toBe(installed);
  node.write(CONFLIST, original);
  await eventually("the entry is back again", () => node.read(CONFLIST) === installed);
  node.signal(watch, "SIGTERM");
  expect([(await watch.exited).status, node.read(CONFLIST)]).toEqual([0, installed]);

  // containerd does not replay the chain that `later` was added with.
  expect(await node.json("uninstall")).toMatchObject({ complete: true, confirmation: { state: "loaded" } });
  expect([node.read(CONFLIST), node.exists(BINARY)]).toEqual([original, false]);
  await containerd.removePod(later);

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
  const node = await useNode({ installed: false });
  const other = await useNode({ binary: "pkg" });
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
  expect([typesIn(node.read(CONFLIST)), node.list("/opt/cni/bin").join()]).toEqual([
    ["bridge", "portmap"],
    expect.not.stringContaining("ledger"),
  ]);
});

test("install finds k3s's directories, and later commands remember custom ones", async () => {
  const node = await useNode({ installed: false });
  const k3s = "/var/lib/rancher/k3s";
  for (const path of [`${k3s}/agent/etc/cni/net.d/10-flannel.conflist`, "/run/conf/10.conflist"])
    node.write(path, node.read(CONFLIST));
  node.providePlugins(`${k3s}/data/cni`);
  expect(await node.json("install", "--dry-run")).toMatchObject({
    platform: "k3s",
    binaries: [`${k3s}/data/cni/ledger`],
  });

  await node.must([node.binary, "install", "--conf-dir", "/run/conf", "--bin-dir", "/opt/cni/bin"]);
  expect(await node.json("uninstall")).toMatchObject({
    conflists: ["/run/conf/10.conflist"],
    binaries: [BINARY],
    removed: true,
  });
});

test.each(readdirSync(join(ROOT, "conflist-examples")))("the example %s is sound, and protects a pod", async (file) => {
  const node = await useNode();
  const conflist = JSON.parse(readFileSync(join(ROOT, "conflist-examples", file), "utf8"));
  // flannel and Calico need a cluster, so bridge makes the pods in their place. tuning and bandwidth have nothing to do.
  const main = conflist.plugins[0].type === "bridge" ? conflist.plugins[0] : node.conflist.plugins[0];
  for (const type of ["flannel", "calico"]) node.write(`/opt/cni/bin/${type}`, "");
  node.write("/run/flannel/subnet.env", "FLANNEL_SUBNET=10.42.0.1/20\n");
  node.setConflist(conflist);
  expect((await node.json("doctor")).findings).toEqual([]);

  node.setConflist({ ...conflist, plugins: [main, ...conflist.plugins.slice(1)] });
  const old = await node.deadPod("old", { ports: [80] });
  expect((await node.startPod("new", { ports: [80] })).complaints).toBe("");
  expect([await node.answer(80), await node.hasRules(old)]).toEqual(["new", false]);
});

test.each([
  ["k3s without flannel", "/var/lib/rancher/k3s/agent", "/opt/cni/bin"],
  ["GKE", "/home/kubernetes/bin", "/home/kubernetes/bin"],
])("the platform table knows %s", async (platform, marker, binDir) => {
  const node = await useNode({ installed: false });
  await node.must(["mount", "-t", "tmpfs", "tmpfs", "/home"]);
  await node.must([
    "install",
    "-Dt",
    marker,
    ...["bridge", "host-local", "portmap"].map((type) => `/opt/cni/bin/${type}`),
  ]);
  const planned = await node.json("install", "--dry-run");
  expect([planned.platform, planned.binaries[0]]).toEqual([platform, `${binDir}/ledger`]);
});

test("with no word on the bin directory every candidate is served, or none of the chain is changed", async () => {
  const node = await useNode({ installed: false });
  const original = node.read(CONFLIST);
  await node.must(["mount", "--bind", "-o", "ro", "/usr/lib/cni", "/usr/lib/cni"]);
  expect(await node.ledger("install")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("/usr/lib/cni, where a runtime may look"),
  });
  expect(node.read(CONFLIST)).toBe(original);

  await node.must(["umount", "/usr/lib/cni"]);
  const binaries = [BINARY, "/usr/lib/cni/ledger"];
  expect(await node.json("install")).toMatchObject({ binaries });
  node.conflist = JSON.parse(node.read(CONFLIST));
  await node.startPod("web", { ports: [80], idle: true });
  expect(await node.json("install", "--dry-run")).toMatchObject({ binaries: [BINARY] });
  expect(await node.json("uninstall")).toMatchObject({ binaries, removed: true });
});

test.each([
  ["is not executable", (path) => chmodSync(path, 0o644)],
  ["is empty", (path) => truncateSync(path, 0)],
  ["lacks its last bytes, and still answers", (path) => truncateSync(path, statSync(path).size - 100)],
])("a plugin that %s is found by doctor, and mended by install and by watch", async (_, damage) => {
  const node = await useNode({ installed: false });
  const install = [node.binary, "install", "--bin-dir", "/opt/cni/bin"];
  await node.must(install);
  damage(node.path(BINARY));
  expect(await node.findings()).toEqual(["tool-missing"]);
  await node.must(install);
  expect(await node.findings()).toEqual([]);

  const watch = node.start([node.binary, "watch", "--keep-installed", "--interval", "1h"]);
  await eventually("its first round is over", () => node.exists(`${DATA_DIR}/sweeps/whole.json`));
  await eventually("the plugin is not running", () => damage(node.path(BINARY)) ?? true);
  await eventually("it has mended the plugin", () => watch.output.stdout.includes("copied the binary"));
  await node.startPod("web", { ports: [80] });
  expect([await node.findings(), await node.answer(80)]).toEqual([[], "web"]);
});

test.each(["install", "uninstall"])(
  "%s, killed at any moment, leaves a node that starts pods, and no litter after the next run",
  async (command) => {
    const node = await useNode({ installed: false });
    const run = (name, prefix = []) => node.run([...prefix, node.binary, name, "--bin-dir", "/opt/cni/bin"]);
    const files = () => [node.list("/opt/cni/bin"), node.list("/etc/cni/net.d"), node.read(CONFLIST)];
    const bare = files();
    // strace kills it as it makes its nth call that changes a directory.
    const families = ["rename,renameat,renameat2", "unlink,unlinkat"];
    const calls = sized(families, families.join().split(","));
    // Outside the soak it is killed at one of the first two calls of each family, which the seed picks.
    const pick = 1 + (seeded(SEED, 1)[0] % 2);
    const [first, last] = sized([pick, pick], [1, Number.POSITIVE_INFINITY]);
    let kills = 0;
    for (const call of calls) {
      for (let nth = first; nth <= last; nth++, kills++) {
        if (command === "uninstall") await run("install");
        const { status } = await run(command, [
          "strace",
          "-o",
          "/dev/null",
          "-e",
          `inject=${call}:signal=KILL:when=${nth}`,
        ]);
        node.conflist = JSON.parse(node.read(CONFLIST));
        const pod = await node.startPod("probe", { idle: true });
        await node.cni("DEL", pod);
        expect([(await run("uninstall")).status, files()]).toEqual([0, bare]);
        if (status === 0) break;
      }
    }
    expect(kills).toBeGreaterThan(sized(0, 3));
  },
);

test("uninstall waits for a live pod whose runtime may replay its chain, but not for a dead one", async () => {
  const node = await useNode();
  const live = await node.startPod("live", { idle: true });
  const dead = await node.deadPod("dead", { ports: [80] });
  for (const pod of [live, dead]) node.cache(pod);
  expect(await node.ledger("uninstall")).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/may still call it: live\.\n.*incomplete/),
  });
  expect(lstatSync(node.path(BINARY)).isFile()).toBe(true);
  await node.kill(live);
  expect([(await node.json("uninstall")).complete, node.exists(BINARY)]).toEqual([true, false]);
});

test("uninstall leaves the binary to a pod that is starting with the old chain, and then removes it", async () => {
  const node = await useNode();
  await node.must(["cp", "/bin/sh", "/opt/cni/bin/slow"]);
  const script = `echo; while grep -q ledger ${CONFLIST}; do sleep 0.1; done; sleep 3; test -e ${BINARY}`;
  const add = node.start(["/opt/cni/bin/slow", "-c", script], {
    env: { CNI_COMMAND: "ADD", CNI_CONTAINERID: "slow" },
    readsLines: true,
  });
  await add.line();
  expect([(await node.json("uninstall")).removed, (await add.exited).status]).toEqual([true, 0]);
});

test("uninstall keeps the binary, and says why, beside a watch that will undo it or a file that it cannot edit", async () => {
  const node = await useNode();
  const watch = node.start([node.binary, "watch", "--keep-installed", "--bin-dir", "/opt/cni/bin"], {
    readsLines: true,
  });
  await watch.line();
  expect(await node.ledger("uninstall")).toMatchObject({
    status: 1,
    stderr: expect.stringMatching(/watch.*will install it again/),
  });
  node.signal(watch, "SIGTERM");
  await watch.exited;

  node.write("/etc/cni/net.d/20-other.conflist", '{"plugins": [{"type": "ledger"},]}');
  expect(await node.ledger("uninstall")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("20-other.conflist names ledger"),
  });
  expect([typesIn(node.read(CONFLIST)), node.exists(BINARY)]).toEqual([["bridge", "portmap"], true]);
});
