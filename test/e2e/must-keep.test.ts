import { describe, expect, test } from "vitest";
import { useMacvlanNode, useNode } from "../support/fixture.ts";
import { DATA_DIR } from "../support/node.ts";
import { chainOf, conflistWith, newId } from "../support/pods.ts";
import { expectNoSweepToChangeAnything } from "../support/sweeps.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";
import { BLIND } from "../support/vantages.ts";

const PORTS = [80, "53/udp"];

const answers = (node) => Promise.all(PORTS.map((port) => node.answer(port)));

describe.each([true, false])("a running pod is kept (with its lease: %s)", (leased) => {
  test.each(["never made", "deleted", "corrupt"])("when its record was %s", async (fate) => {
    const node = await useNode();
    const pod = await node.startPod("web", { ports: PORTS, recorded: fate !== "never made" });
    if (fate === "deleted") node.remove(node.recordFileOf(pod));
    if (fate === "corrupt") node.write(node.recordFileOf(pod), '{"version":1,"id":"');
    if (!leased) node.remove(node.leaseOf(pod));

    await node.startPod("rival", { ports: PORTS, idle: true });
    await expectNoSweepToChangeAnything(node);
    expect(await answers(node)).toEqual(["web", "web"]);
    expect(node.list(`${DATA_DIR}/corrupt`)).toHaveLength(fate === "corrupt" ? 1 : 0);
  });
});

test("a running pod whose address was leased a second time is kept", async () => {
  const node = await useNode();
  const pod = await node.startPod("web", { ports: PORTS, recorded: false });
  node.remove(node.leaseOf(pod));
  await node.startPod("twin", { ip: pod.address, idle: true });
  await expectNoSweepToChangeAnything(node);
  expect(await node.verdictOf(pod)).toBe("live");
});

test.each(["with", "without"])("a pod between portmap's ADD and ours is kept, %s its jump", async (jump) => {
  const node = await useNode();
  const pod = await node.sandbox("starting", { ports: PORTS });
  await node.cni("ADD", pod, { skip: ["ledger"] });
  if (jump === "without") await node.must(["iptables", "-t", "nat", "-F", "CNI-HOSTPORT-DNAT"]);
  await expectNoSweepToChangeAnything(node);
  expect(await node.verdictOf(pod)).toBe("unsure");

  await node.cni("ADD", pod, { only: jump === "with" ? ["ledger"] : ["portmap", "ledger"] });
  await node.serve(pod);
  expect(await answers(node)).toEqual(["starting", "starting"]);
});

test("a sweep after each of portmap's single writes harms nothing", async () => {
  const node = await useNode();
  const pod = await node.sandbox("starting", { ports: PORTS });
  const sweep = `env -u CNI_COMMAND PATH=/usr/sbin:/usr/bin ${node.binary} gc --all --grace-seconds 0 >>/run/sweeps`;
  const unshim = node.shim("iptables", `$real "$@" || exit; case "$*" in *" -A "* | *" -N "*) ${sweep} ;; esac`);
  await node.cni("ADD", pod);
  unshim();
  await node.serve(pod);
  expect(node.read("/run/sweeps").match(/Nothing to remove/g).length).toBeGreaterThan(10);
  expect(await answers(node)).toEqual(["starting", "starting"]);
  expect(await node.findings()).toEqual([]);
});

test("a mounted namespace with no process, which no runtime owns, is kept", async () => {
  const node = await useNode();
  const pod = await node.startPod("paused", { ports: PORTS });
  await node.stopProcess(pod);
  await expectNoSweepToChangeAnything(node);
  expect((await node.ledger("gc")).stdout).toContain(`ledger gc --id ${pod.id.slice(0, 12)} --force`);

  await node.serve(pod);
  expect(await answers(node)).toEqual(["paused", "paused"]);
});

test("a namespace that cannot be entered is kept", async () => {
  const node = await useMacvlanNode();
  const pod = await node.sandbox("idle", { ports: PORTS });
  await node.cni("ADD", pod, { skip: ["ledger"] });
  await expectNoSweepToChangeAnything(node, ["setpriv", "--bounding-set=-sys_admin"]);
  await node.serve(pod);
  expect(await answers(node)).toEqual(["idle", "idle"]);
});

describe("gc changes no rule, record or lease", () => {
  const vantages = {
    "without the host's processes and mounts": BLIND,
    "without the host's mounts": ["unshare", "--mount", "bash", "-c", 'umount -l /run/netns/*; exec "$@"', "-"],
    "without the right to inspect processes": ["setpriv", "--bounding-set=-sys_ptrace,-sys_admin"],
    "in another network namespace": ["unshare", "--net"],
  };
  test.each(Object.keys(vantages))("%s", async (vantage) => {
    const node = await useNode();
    await node.startPod("recorded", { ports: [80] });
    await node.startPod("older", { ports: ["81:80"], recorded: false, byPid: true });
    const starting = await node.sandbox("starting", { ports: ["82:80"] });
    await node.cni("ADD", starting, { skip: ["ledger"] });
    const state = async () => [
      await node.rules(),
      node.recordFiles().map(node.read),
      node.list("/var/lib/cni/networks/cbr0"),
    ];
    const before = await state();

    const { stdout } = await node.run([...vantages[vantage], node.binary, "gc", "--all", "--grace-seconds", "0"]);
    expect(stdout).toContain("Nothing to remove");
    expect(await state()).toEqual(before);
    await node.serve(starting);
    expect(await Promise.all([80, 81, 82].map((port) => node.answer(port)))).toEqual(["recorded", "older", "starting"]);
  });
});

test("a partial view still removes a recorded pod whose link is gone", async () => {
  const node = await useNode();
  const dead = await node.deadPod("dead", { ports: [80] });
  await node.must([...BLIND, node.binary, "gc"]);
  expect(await node.hasRules(dead)).toBe(false);
});

test("two live pods on one port are a conflict, but not on another protocol or host address", async () => {
  const node = await useNode();
  await node.startPod("tcp", { ports: ["53:80", `${NODE_ADDRESS.ipv4}@80`] });
  await node.startPod("udp", { ports: ["53/udp", `${NODE_ADDRESS.second}@80`] });
  expect(await node.findings()).toEqual([]);
  await node.startPod("late", { ports: ["53/udp"] });

  await expectNoSweepToChangeAnything(node);
  expect(await node.findings()).toEqual(["conflict"]);
  expect([await node.answer(53), await node.answer("53/udp")]).toEqual(["tcp", "udp"]);
  expect([await node.answer(80), await node.answer(80, { host: NODE_ADDRESS.second })]).toEqual(["tcp", "udp"]);
});

test.each(["nft", "legacy"])(
  "foreign rules, shared chains and unowned chains are kept in %s mode",
  async (iptables) => {
    const node = await useNode({ iptables });
    const web = await node.startPod("web", { ports: PORTS });
    const tampered = await node.deadPod("tampered", { ports: [81] });
    const nat = (...args) => node.must(["iptables", "-t", "nat", ...args]);
    const unowned = "CNI-DN-000000000000000000000";
    const forged = "CNI-DN-111111111111111111111";
    for (const chain of [unowned, forged, "KUBE-SERVICES"]) {
      await nat("-N", chain);
      await nat("-A", chain, "-p", "tcp", "--dport", "99", "-j", "DNAT", "--to-destination", "10.42.0.99:80");
    }
    const comment = (text) => ["-m", "comment", "--comment", text];
    await nat("-A", "CNI-HOSTPORT-DNAT", "-p", "tcp", ...comment(`dnat name: "cbr0" id: "${newId()}"`), "-j", forged);
    await nat(
      "-A",
      "CNI-HOSTPORT-DNAT",
      "-p",
      "tcp",
      "--dport",
      "8080",
      "-j",
      "DNAT",
      "--to-destination",
      `${web.address}:80`,
    );
    await nat("-A", "CNI-HOSTPORT-DNAT", ...comment(`x\n-A ${chainOf(web)} -j RETURN\n\u001b[2J`));
    await nat("-A", chainOf(tampered), "-j", "RETURN");

    await expectNoSweepToChangeAnything(node);
    expect([...(await answers(node)), await node.answer(8080)]).toEqual(["web", "web", "web"]);
    expect((await node.ledger("explain", "80")).stdout).not.toContain("\u001b");
  },
);

test("the shared chains stay when the last pod's rules go", async () => {
  const node = await useNode();
  const dead = await node.deadPod("dead", { ports: PORTS });
  const shared = (await node.rules()).split("\n").filter((line) => !line.includes(chainOf(dead)));
  await node.ledger("gc");
  expect((await node.rules()).split("\n")).toEqual(shared);
  await node.startPod("web", { ports: PORTS });
  expect(await answers(node)).toEqual(["web", "web"]);
});

test.each([[undefined], [null], [[]]])("a GC call whose list is %j removes no running pod's rules", async (list) => {
  const node = await useNode();
  await node.startPod("recorded", { ports: [80] });
  await node.startPod("older", { ports: ["53/udp"], recorded: false });
  const input = JSON.stringify({
    cniVersion: "1.1.0",
    name: "cbr0",
    type: "ledger",
    "cni.dev/valid-attachments": list,
  });
  const called = await node.run([node.binary], { input, env: { CNI_COMMAND: "GC", CNI_PATH: "/opt/cni/bin" } });
  expect(called).toMatchObject({ status: 0, stdout: "", stderr: "" });
  expect(await answers(node)).toEqual(["recorded", "older"]);
});

describe.each([true, false])("a DEL for another interface leaves the rules (recorded: %s)", (recorded) => {
  test.each(["cbr0", "second"])("on the network %s", async (name) => {
    const node = await useNode();
    const pod = await node.startPod("web", { ports: PORTS, recorded });
    const other = { ...pod, ifname: "net1", ports: [], result: undefined };
    await node.cni("DEL", other, { conflist: conflistWith({ name }) });
    expect(await answers(node)).toEqual(["web", "web"]);
  });
});

test("of two interfaces in one chain, a DEL takes only its own rules", async () => {
  const node = await useNode();
  const pod = await node.startPod("web", { ports: PORTS });
  const second = { ...pod, ifname: "net1", ports: ["8080:80"] };
  const conflist = conflistWith({ subnet: "10.43.0.0/24", bridge: { bridge: "cni1" } });
  conflist.plugins[0].ipam.routes = [];
  await node.cni("ADD", second, { conflist });
  expect(await node.rules()).toContain(second.address);

  await node.cni("DEL", second, { conflist, mappings: [] });
  expect(await node.rules()).not.toMatch(/8080/);
  expect(await answers(node)).toEqual(["web", "web"]);
});

test("a DEL with a live pod's ID but another pod's namespace is not held against it", async () => {
  const node = await useNode();
  const pod = await node.startPod("web", { ports: PORTS });
  const other = await node.startPod("other", { idle: true });
  expect(await node.cni("DEL", pod, { netns: other.netns, only: ["ledger"] })).toContain("another pod's namespace");
  expect(await answers(node)).toEqual(["web", "web"]);
});

test.each(["1970-01-02T00:00:00.000Z", "2099-01-01T00:00:00.000Z"])(
  "a wall clock that once read %s changes no verdict",
  async (time) => {
    const node = await useNode();
    const pod = await node.startPod("web", { ports: PORTS });
    const idle = await node.sandbox("idle", { ports: [81] });
    await node.cni("ADD", idle);
    // The wall clock is the machine's, so the jump is made in all that was written before it.
    for (const file of node.recordFiles()) node.write(file, JSON.stringify({ ...JSON.parse(node.read(file)), time }));
    await node.must(["touch", "-d", time, ...node.recordFiles(), node.leaseOf(pod), node.leaseOf(idle)]);

    await expectNoSweepToChangeAnything(node);
    expect([await node.verdictOf(pod), await node.verdictOf(idle)]).toEqual(["live", "unsure"]);
    expect(await answers(node)).toEqual(["web", "web"]);
  },
);

test("an ID that had its DEL and runs again unrecorded is kept, also from a partial view", async () => {
  const node = await useNode();
  const first = await node.startPod("first", { ports: PORTS, idle: true });
  await node.cni("DEL", first);
  await node.kill(first);
  const again = await node.sandbox("again", { id: first.id, ip: first.address, ports: PORTS });
  await node.cni("ADD", again, { skip: ["ledger"] });
  expect(node.read(node.recordFileOf(first))).toContain('"deleted"');

  await node.must([...BLIND, node.binary, "gc"]);
  await expectNoSweepToChangeAnything(node);
  await node.serve(again);
  await expectNoSweepToChangeAnything(node);
  expect(await answers(node)).toEqual(["again", "again"]);
});

test.each([true, false])(
  "a macvlan pod is kept from a partial view, and goes once dead (recorded: %s)",
  async (recorded) => {
    const node = await useMacvlanNode();
    const pod = await node.startPod("macvlan", { ports: PORTS, recorded });

    await node.must([...BLIND, node.binary, "gc", "--all"]);
    await expectNoSweepToChangeAnything(node);
    expect(await answers(node)).toEqual(["macvlan", "macvlan"]);

    await node.kill(pod);
    await node.startPod("successor", { ports: PORTS });
    expect(await answers(node)).toEqual(["successor", "successor"]);
  },
);

test.each([true, false])(
  "a dual-stack pod that dropped its IPv6 address keeps both families (recorded: %s)",
  async (recorded) => {
    const node = await useNode({ dualStack: true });
    const pod = await node.startPod("web", { ports: PORTS, recorded });
    await node.inPod(pod, ["ip", "-6", "address", "flush", "dev", "eth0"]);
    await expectNoSweepToChangeAnything(node);

    node.shim("iptables-save", "exit 4");
    const { status } = await node.ledger("gc");
    expect([status, await node.must(["ip6tables-save"])]).toEqual([1, expect.stringContaining(chainOf(pod))]);
    expect(await answers(node)).toEqual(["web", "web"]);
  },
);

test("a dead macvlan pod's record does not speak against the pod that has its inode and its address", async () => {
  const node = await useMacvlanNode();
  const dead = await node.deadPod("dead", { ports: [81] });
  node.remove(node.leaseOf(dead));
  const pod = await node.startPod("heir", { ports: PORTS, ip: dead.address, recorded: false });
  node.remove(node.leaseOf(pod));
  await node.giveInode(dead, pod);
  await expectNoSweepToChangeAnything(node);
  expect(await answers(node)).toEqual(["heir", "heir"]);

  await node.cni("CHECK", pod, { only: ["ledger"] });
  expect([await node.hasRules(dead), await answers(node)]).toEqual([false, ["heir", "heir"]]);
});

test("a pod that took its address off the interface, as gVisor does, is kept", async () => {
  const node = await useNode();
  const pod = await node.startPod("sandboxed", { ports: PORTS, recorded: false });
  await node.inPod(pod, ["ip", "address", "flush", "dev", "eth0"]);
  await expectNoSweepToChangeAnything(node);
  expect(await node.verdictOf(pod)).toBe("unsure");
});

test("a pod whose host link was renamed is kept", async () => {
  const node = await useNode();
  const pod = await node.startPod("web", { ports: PORTS });
  await node.must(["ip", "-batch", "-"], {
    input: `link set ${pod.link} down\nlink set ${pod.link} name renamed up\n`,
  });
  await node.must([...BLIND, node.binary, "gc"]);
  await expectNoSweepToChangeAnything(node);
  expect(await answers(node)).toEqual(["web", "web"]);
});

test("a record of a newer format is left alone, and its rules kept", async () => {
  const node = await useNode();
  const pod = await node.deadPod("future", { ports: PORTS });
  const file = node.recordFileOf(pod);
  const newer = '{"version":2,"shape":"unknown"}';
  node.write(file, newer);
  await expectNoSweepToChangeAnything(node);
  expect(await node.cni("DEL", pod, { only: ["ledger"] })).toContain("from a newer ledger");
  expect([node.read(file), await node.hasRules(pod)]).toEqual([newer, true]);
});
