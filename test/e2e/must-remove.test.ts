import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { CONFLIST } from "../support/node.ts";
import { chainOf, conflistWith, newId } from "../support/pods.ts";
import { eventually, sleep } from "../support/processes.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const PORTS = [80, 443, "53/udp"];

/** A dead pod's rules ahead of its successor's, whose ADD ledger did not see. */
async function outage(node, options) {
  const old = await node.deadPod("old", { ports: PORTS, ...options });
  const successor = await node.startPod("new", { ports: PORTS, recorded: false });
  await expectBlackholed(node, old);
  return { old, successor };
}

async function expectBlackholed(node, old) {
  expect(await node.hasRules(old)).toBe(true);
  expect(await Promise.all([node.isSilent(80), node.isSilent("53/udp")])).toEqual([true, true]);
}

async function expectServedBy(node, name, old, more) {
  expect(await Promise.all(PORTS.map((port) => node.answer(port, more)))).toEqual([name, name, name]);
  if (old) expect(await node.hasRules(old)).toBe(false);
}

describe.each([
  { iptables: "nft", binary: "bun" },
  { iptables: "legacy", binary: "bun" },
  { iptables: "nft", binary: "pkg" },
])("with iptables-$iptables and the $binary binary", (variant) => {
  test("a DEL with an unknown ID and no netns clears the dead pod's rules", async () => {
    const node = await useNode(variant);
    const { old } = await outage(node);
    await node.cni("DEL", old, { id: newId(), netns: "", result: undefined });
    await expectServedBy(node, "new", old);
  });

  test("a DEL with the ID of a known pod that has no ports clears the dead pod's rules", async () => {
    const node = await useNode(variant);
    const other = await node.startPod("other", { idle: true });
    await node.ledger("gc");
    const { old } = await outage(node);
    await node.cni("DEL", other, { netns: "" });
    await expectServedBy(node, "new", old);
  });

  test.each([true, false])(
    "a DEL with empty, null or absent mappings clears its rules (recorded: %s)",
    async (recorded) => {
      const node = await useNode(variant);
      const pods = [];
      for (const mappings of [[], null, undefined])
        pods.push([await node.startPod("old", { ports: PORTS, recorded }), mappings]);
      await node.startPod("new", { ports: PORTS, recorded: false });
      for (const [pod, mappings] of pods) {
        await node.cni("DEL", pod, { mappings, only: ["portmap"] });
        expect(await node.hasRules(pod)).toBe(true);
        expect(await node.answer(80)).toBe("old");
        await node.cni("DEL", pod, { mappings });
        expect(await node.hasRules(pod)).toBe(false);
      }
      await expectServedBy(node, "new");
    },
  );

  test.each(["1.0.0", "0.3.1"])(
    "a successor is reachable when its ADD returns, at cniVersion %s",
    async (cniVersion) => {
      const node = await useNode({ ...variant, cniVersion });
      const { old, successor } = await outage(node);
      expect(await node.cni("ADD", successor, { only: ["ledger"] })).toBe("");
      await expectServedBy(node, "new", old);
    },
  );

  test("the first gc clears a chain that is older than the install", async () => {
    const node = await useNode({ ...variant, installed: false, dualStack: true });
    node.remove(CONFLIST);
    const { old } = await outage(node);
    expect(node.exists(node.leaseOf(old))).toBe(true);
    expect(await node.isSilent(80, { host: NODE_ADDRESS.ipv6 })).toBe(true);

    expect((await node.ledger("gc")).status).toBe(0);
    await expectServedBy(node, "new", old);
    expect(await node.answer(80, { host: NODE_ADDRESS.ipv6 })).toBe("new");
  });
});

test("an entry without the portMappings capability protects the node too", async () => {
  const node = await useNode({ ledger: { capabilities: undefined } });
  const { old, successor } = await outage(node);
  await node.cni("ADD", successor, { only: ["ledger"] });
  await expectServedBy(node, "new", old);
  expect(JSON.parse(node.read(node.recordFileOf(successor))).ports).toHaveLength(3);
});

test("a dead pod that was never recorded gives way to a successor, in both families", async () => {
  const node = await useNode({ dualStack: true });
  const { old, successor } = await outage(node, { recorded: false });
  await node.cni("ADD", successor, { only: ["ledger"] });
  await expectServedBy(node, "new", old);
  await expectServedBy(node, "new", old, { host: NODE_ADDRESS.ipv6 });
});

test("in the host's PID namespace, a nested node's pod at the same address does not keep the rule", async () => {
  const options = { hostPids: true, installed: false, subnet: "10.77.0.0/24" };
  const node = await useNode(options);
  const nested = await useNode(options);
  const twin = await nested.startPod("twin", { ports: [80] });
  const { old } = await outage(node);
  expect(twin.address).toBe(old.address);

  // Other tests' pods are in view here, and one that is half set up makes a sweep hold back.
  await eventually("gc has removed it", async () => (await node.ledger("gc")) && !(await node.hasRules(old)));
  await expectServedBy(node, "new", old);
  expect(await nested.answer(80)).toBe("twin");
});

test("a DEL under the network's new name clears the chain of its old name", async () => {
  const node = await useNode();
  const old = await node.startPod("old", { ports: PORTS });
  node.setConflist(conflistWith({ name: "renamed" }));
  await node.startPod("new", { ports: PORTS, ip: "10.42.0.9" });
  await node.cni("DEL", old, { only: ["portmap"] });
  expect(await node.hasRules(old)).toBe(true);
  expect(await node.answer(80)).toBe("old");

  await node.cni("DEL", old);
  await expectServedBy(node, "new", old);
});

test("dead rules that a saved rule set brought back at boot are cleared", async () => {
  const node = await useNode();
  const old = await node.startPod("old", { ports: PORTS, idle: true });
  const saved = await node.must(["iptables-save"]);
  await node.kill(old);
  node.write("/run/boot_id", "00000000-0000-4000-8000-000000000002\n");
  await node.must(["mount", "--bind", "/run/boot_id", "/proc/sys/kernel/random/boot_id"]);
  await node.must(["iptables-restore"], { input: saved });
  await expectBlackholed(node, old);

  await node.startPod("new", { ports: PORTS });
  await expectServedBy(node, "new", old);
  expect(node.journal().find(({ event }) => event === "remove").reason).toBe("it is from an earlier boot");
});

describe("what was the dead pod's is now a new pod's", () => {
  test.each([true, false])("its address, and the new pod has no ports (old one recorded: %s)", async (recorded) => {
    const node = await useNode();
    const old = await node.deadPod("old", { ports: PORTS, recorded });
    node.remove(node.leaseOf(old));
    const bystander = await node.startPod("bystander", { ip: old.address, recorded: false });
    expect(await node.answer(80)).toBe("bystander");

    if (recorded) await node.cni("ADD", bystander, { only: ["ledger"] });
    else await node.ledger("gc");
    await expectBlackholedNoMore(node, old);
  });

  test("its netns path", async () => {
    const node = await useNode();
    const old = await node.deadPod("old", { ports: PORTS, mount: "reused" });
    await expectBlackholed(node, old);
    await node.startPod("new", { ports: PORTS, mount: "reused" });
    await expectServedBy(node, "new", old);
  });

  test("its PID", async () => {
    const node = await useNode();
    const old = await node.deadPod("old", { ports: PORTS, byPid: true });
    await expectBlackholed(node, old);
    await node.must(["tee", "/proc/sys/kernel/ns_last_pid"], { input: `${old.pid - 1}` });
    const successor = await node.startPod("new", { ports: PORTS, byPid: true });
    expect(successor.netns).toBe(old.netns);
    await expectServedBy(node, "new", old);
  });

  async function expectBlackholedNoMore(node, old) {
    expect(await node.hasRules(old)).toBe(false);
    expect(await Promise.all([node.isSilent(80), node.isSilent("53/udp")])).toEqual([true, true]);
  }
});

test.each([true, false])(
  "an ID that is added again loses the rules to its old address (recorded: %s)",
  async (recorded) => {
    const node = await useNode();
    const old = await node.deadPod("old", { ports: [...PORTS, "8080:80"], recorded });
    node.remove(node.leaseOf(old));
    const again = await node.startPod("again", { id: old.id, ports: PORTS, recorded: false });
    expect(await node.rules()).toContain(`${old.address}:80`);
    expect(await node.isSilent(80)).toBe(true);

    await node.cni("ADD", again, { only: ["ledger"] });
    await expectServedBy(node, "again");
    expect(await node.rules()).not.toContain(`${old.address}:`);
    expect(await node.rules()).not.toContain("--dport 8080");
    expect(await node.findings()).toEqual([]);
  },
);

test("a steady UDP sender reaches the successor with its next packet, and other flows stay", async () => {
  const node = await useNode({ dualStack: true });
  await node.startPod("bystander", { ports: ["5353:53/udp"] });
  const old = await node.startPod("old", { ports: PORTS });
  await node.kill(old);
  await node.startPod("new", { ports: PORTS, recorded: false });
  const senders = [{ sourcePort: 40_000 }, { sourcePort: 40_001, host: NODE_ADDRESS.ipv6 }];
  for (const sender of senders) expect(await node.isSilent("53/udp", sender)).toBe(true);
  expect(await node.answer("5353/udp", { sourcePort: 40_002 })).toBe("bystander");
  expect(await node.hasRules(old)).toBe(true);

  await node.ledger("gc");
  expect(await node.must(["conntrack", "-L", "-p", "udp"])).toContain("sport=40002");
  for (const sender of senders) expect(await node.answer("53/udp", sender)).toBe("new");
});

test("a successor that has the dead pod's namespace inode does not keep its rules alive", async () => {
  const node = await useNode();
  const old = await node.deadPod("old", { ports: PORTS });
  await expectBlackholed(node, old);
  await sleep(1000);
  const successor = await node.startPod("new", { ports: PORTS, recorded: false });
  await node.giveInode(old, successor);

  expect(await node.verdictOf(old)).toBe("stale");
  await node.cni("ADD", successor, { only: ["ledger"] });
  await expectServedBy(node, "new", old);
});

test("a pod whose interface a wrong DEL took loses its rules, though its pause process lives", async () => {
  const node = await useNode();
  const old = await node.startPod("old", { ports: PORTS, byPid: true });
  await node.cni("DEL", old, { id: newId() });
  await expectBlackholed(node, old);

  await node.startPod("new", { ports: PORTS });
  await expectServedBy(node, "new", old);
  expect(old.process.child.exitCode).toBeNull();
});

test.each(["CHECK", "GC"])("%s sweeps too", async (verb) => {
  const node = await useNode({ cniVersion: "1.0.0" });
  const { old, successor } = await outage(node);
  await node.cni(verb, successor, { only: ["ledger"], conflist: { ...node.conflist, cniVersion: "1.1.0" } });
  await expectServedBy(node, "new", old);
});

test("a DEL takes its own chain although nothing jumps to it, and gc a dead pod's", async () => {
  const node = await useNode();
  const leaving = await node.startPod("leaving", { ports: [80] });
  const dead = await node.deadPod("dead", { ports: [81] });
  await node.must(["iptables", "-t", "nat", "-F", "CNI-HOSTPORT-DNAT"]);
  await node.cni("DEL", leaving, { mappings: [] });
  expect(await node.rules()).not.toContain(chainOf(leaving));
  node.remove(node.leaseOf(dead));
  expect(await node.hasRules(dead)).toBe(true);

  await node.ledger("gc");
  expect(await node.hasRules(dead)).toBe(false);
});
