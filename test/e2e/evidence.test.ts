// Where not finding a pod must not count as its death, and where something that is found must not count as its life.
import { describe, expect, test } from "vitest";
import { useMacvlanNode, useNode } from "../support/fixture.ts";
import { DATA_DIR } from "../support/node.ts";
import { conflistWith } from "../support/pods.ts";
import { sleep } from "../support/processes.ts";
import { expectNoSweepToChangeAnything } from "../support/sweeps.ts";
import { BESIDE_ANOTHER_RUNTIME, BLIND } from "../support/vantages.ts";

const LEASES = "/var/lib/cni/networks";
const CACHE = "/var/lib/cni/results";
const judged = async (node, { id }) => (await node.json("list")).owners.find((owner) => owner.id === id);

describe.each(["bun", "pkg"])("from a PID namespace of its own, the %s binary", (binary) => {
  test("keeps running pods, recorded or not, and still removes a dead one behind a bridge", async () => {
    const node = await useNode({ binary });
    await node.startPod("recorded", { ports: [80] });
    await node.startPod("older", { ports: ["81:80"], recorded: false, byPid: true });
    for (const vantage of [BLIND, BESIDE_ANOTHER_RUNTIME]) await expectNoSweepToChangeAnything(node, vantage);
    expect([await node.answer(80), await node.answer(81)]).toEqual(["recorded", "older"]);

    const dead = await node.deadPod("dead", { ports: [82], recorded: false });
    await node.must([...BLIND, node.binary, "gc"]);
    expect(await node.hasRules(dead)).toBe(false);
  });

  test("keeps macvlan pods, which no veth leads to, also beside another runtime", async () => {
    const node = await useMacvlanNode({ binary });
    await node.startPod("recorded", { ports: [80] });
    await node.startPod("older", { ports: ["81:80"], recorded: false });
    for (const vantage of [BLIND, BESIDE_ANOTHER_RUNTIME]) await expectNoSweepToChangeAnything(node, vantage);
    expect([await node.answer(80), await node.answer(81)]).toEqual(["recorded", "older"]);
  });
});

test("a node in a container is rescued by its first gc, with ptp and no program but iptables", async () => {
  const node = await useNode({ installed: false, bridge: { type: "ptp" } });
  await node.deadPod("old", { ports: [80] });
  await node.startPod("new", { ports: [80] });
  for (const program of ["ip", "nsenter"]) node.shim(program, "touch /run/ran; exit 1");
  await node.must([node.binary, "gc"]);
  const ran = node.exists("/run/ran");
  node.remove("/run/shims/nsenter");
  expect([ran, await node.answer(80)]).toEqual([false, "new"]);
});

test.each([true, false])(
  "a namespace that is only held open keeps its rules and its lease (recorded: %s)",
  async (recorded) => {
    const node = await useNode();
    const pod = await node.sandbox("held-open", { ports: [80] });
    await node.cni("ADD", pod, { skip: recorded ? [] : ["ledger"] });
    const holder = node.start(["bash", "-c", 'exec 3<"$0"; echo $$; exec cat', pod.netns], { readsLines: true });
    const netns = `/proc/${await holder.line()}/fd/3`;
    await node.must(["ip", "netns", "delete", pod.mount]);

    await expectNoSweepToChangeAnything(node);
    expect([node.exists(node.leaseOf(pod)), await judged(node, pod)]).toMatchObject([true, { code: "address-idle" }]);
    await node.serve({ ...pod, netns });
    expect(await node.answer(80)).toBe("held-open");
  },
);

describe("a lease whose address is on no interface, as with DPDK", () => {
  async function withFastNetwork(options) {
    const node = await useNode();
    const pod = await node.startPod("dpdk", { ports: [80], ...options });
    const plugins = [{ type: "host-local", ipam: { type: "host-local", subnet: "10.43.0.0/24" } }];
    const conflist = { cniVersion: "1.0.0", name: "fast", plugins };
    const { stdout } = await node.plugin("ADD", { ...pod, result: undefined }, "host-local", {
      conflist,
      ifname: "net1",
    });
    return {
      node,
      pod,
      cached: { conflist, ifname: "net1", result: JSON.parse(stdout) },
      lease: `${LEASES}/fast/10.43.0.2`,
    };
  }

  test.each([
    ["is recorded", {}, false],
    ["is known by its other lease alone", { recorded: false }, false],
    ["has no process for a while", {}, true],
  ])("stays while its container %s, and goes with it", async (_, options, isIdle) => {
    const { node, pod, lease } = await withFastNetwork(options);
    await node.must(["touch", "-d", "1 hour ago", lease, node.leaseOf(pod)]);
    if (isIdle) await node.stopProcess(pod);
    await expectNoSweepToChangeAnything(node);
    expect(node.exists(lease)).toBe(true);

    await node.kill(pod);
    await node.must([node.binary, "gc", "--all"]);
    expect(node.exists(lease)).toBe(false);
  });

  test("stays when the container's first interface has gone and only its cached result names the namespace", async () => {
    const { node, pod, cached, lease } = await withFastNetwork({ recorded: false });
    node.cache(pod, cached);
    await node.cni("DEL", pod, { skip: ["ledger"] });
    await expectNoSweepToChangeAnything(node);
    expect(node.exists(lease)).toBe(true);
  });
});

describe("a lease alone proves nobody's life", () => {
  test("a dead ID's lease for a running pod's address does not condemn that pod", async () => {
    const node = await useNode({ installed: false });
    const old = await node.deadPod("old");
    const conflist = conflistWith({ installed: false });
    conflist.plugins[0].ipam.dataDir = "/run/another-ipam";
    await sleep(100);
    const pod = await node.startPod("web", { ports: [80], conflist });
    expect(pod.address).toBe(old.address);
    await node.must([node.binary, "gc", "--all", "--grace-seconds=0"]);
    expect(await node.answer(80)).toBe("web");
  });

  test("nor does that of a twin that was given the address later, and died", async () => {
    const node = await useNode();
    const pod = await node.startPod("web", { ports: [80], recorded: false });
    node.remove(node.leaseOf(pod));
    await node.deadPod("twin", { ip: pod.address, recorded: false });
    await expectNoSweepToChangeAnything(node);
    expect(await node.verdictOf(pod)).toBe("live");
  });
});

test.each([
  ["holds", `${DATA_DIR}/holds`, true],
  ["records", `${DATA_DIR}/records`, true],
  ["leases", LEASES, false],
  ["cached results", CACHE, false],
])("while the %s cannot be listed, an owner that they could speak for stays unsure", async (_, dir, recorded) => {
  const node = await useNode();
  const dead = await node.deadPod("dead", { ports: [80], recorded });
  const mend = await node.breakDirectory(dir);
  await node.cni("DEL", { id: "stray", netns: "", ports: [] }, { only: ["ledger"] });
  expect(await node.ledger("gc")).toMatchObject({ status: 1, stderr: expect.stringContaining("ELOOP") });
  expect([await node.hasRules(dead), await judged(node, dead)]).toMatchObject([
    true,
    { verdict: "unsure", code: "source-failed" },
  ]);

  await mend();
  await node.must([node.binary, "gc"]);
  expect(await node.hasRules(dead)).toBe(false);
});

test("a runtime that does not answer keeps an unrecorded owner unsure, but not one whose recorded link is gone", async () => {
  const node = await useNode();
  const recorded = await node.startPod("recorded", { ports: [80] });
  const older = await node.deadPod("older", { ports: [81], recorded: false });
  await node.kill(recorded);
  const { status, stdout } = await node.ledger("gc", "--runtime-endpoint", "unix:///run/down.sock");
  expect([status, stdout]).toEqual([1, expect.stringContaining("bring the runtime back")]);
  expect([await node.hasRules(recorded), await node.hasRules(older)]).toEqual([false, true]);
});

test.each(["cookie", "birth"])(
  "a stranger that has the inode of a dead pod without a link gives it no life, by its %s",
  async (sign) => {
    const node = await useMacvlanNode();
    const dead = await node.deadPod("dead", { ports: [80] });
    await node.giveInode(dead, await node.sandbox("stranger", { byPid: true, idle: true }));
    if (sign === "birth")
      node.write(node.recordFileOf(dead), node.read(node.recordFileOf(dead)).replace(/,"cookie":"\d+"/, ""));
    await node.startPod("new", { ports: [80] });
    expect(await node.answer(80)).toBe("new");
  },
);

test("a pod without a link is known by its namespace's cookie, when its mount and its address have gone", async () => {
  const node = await useMacvlanNode();
  const pod = await node.startPod("guest", { ports: [80], idle: true });
  await node.inPod(pod, ["ip", "link", "delete", "eth0"]);
  await node.must(["ip", "netns", "delete", pod.mount]);
  await expectNoSweepToChangeAnything(node);
  expect(await judged(node, pod)).toMatchObject({ verdict: "live", code: "process-running" });
});

test.each([true, false])(
  "a dead pod's address that is now the host's gives it no life, and stays leased (recorded: %s)",
  async (recorded) => {
    const node = await useNode();
    const old = await node.deadPod("old", { ports: [80], recorded });
    await node.must(["ip", "address", "add", `${old.address}/32`, "dev", "lo"]);
    await node.startPod("new", { ports: [80] });
    await node.must([node.binary, "gc", "--all", "--grace-seconds=0"]);
    expect([await node.answer(80), node.exists(node.leaseOf(old))]).toEqual(["new", true]);
  },
);

test("a guest that nothing identifies could be any unrecorded owner, and its cached result ends that doubt", async () => {
  const node = await useNode({ installed: false });
  const guest = await node.startPod("guest", { ports: [81], idle: true });
  await node.inPod(guest, ["ip", "address", "flush", "dev", "eth0"]);
  const dead = await node.deadPod("dead", { ports: [80] });
  await node.must([node.binary, "gc"]);
  expect(await judged(node, dead)).toMatchObject({ verdict: "unsure", code: "out-of-sight" });

  node.cache(guest);
  await node.must([node.binary, "gc", "--all"]);
  expect([await node.hasRules(dead), await node.hasRules(guest), node.exists(node.leaseOf(guest))]).toEqual([
    false,
    true,
    true,
  ]);
});

test("CHECK of an ID that has restarted unrecorded passes, and takes the rules of its last life", async () => {
  const node = await useNode();
  const old = await node.startPod("old", { ports: [80], idle: true });
  await node.cni("DEL", old, { skip: ["ledger"], mappings: [] });
  await node.kill(old);
  const again = await node.startPod("again", { id: old.id, ports: [80], recorded: false });
  expect([again.address === old.address, await node.isSilent(80)]).toEqual([false, true]);
  await node.cni("CHECK", again, { only: ["ledger"] });
  expect(await node.answer(80)).toBe("again");
});

test("every verdict, testimony and removal has a code in JSON", async () => {
  const node = await useNode();
  await node.startPod("web", { ports: [81], idle: true });
  await node.deadPod("dead", { ports: [80] });
  const { owners, removed } = await node.json("gc");
  expect([owners.map(({ code }) => code), removed[0].code]).toEqual([
    expect.arrayContaining(["process-running", "link-gone"]),
    "link-gone",
  ]);
  for (const { evidence } of [...owners, ...removed])
    for (const { code } of evidence) expect(code).toMatch(/^[a-z-]+$/);
});
