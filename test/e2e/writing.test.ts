// `undo` and `repair` write rules, which takes as much care as removing them.
import { describe, expect, test } from "vitest";
import { useMacvlanNode, useNode } from "../support/fixture.ts";
import { DATA_DIR } from "../support/node.ts";
import { conflistWith } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const flush = (node) => node.must(["iptables", "-t", "nat", "-F"]);

describe("undo", () => {
  test.each(["nft", "legacy"])("puts rules behind a live pod's and says so, in %s mode", async (iptables) => {
    const node = await useNode({ iptables, dualStack: true });
    const old = await node.startPod("old", { ports: [80, "81:80"] });
    await node.startPod("ingress-new", { ports: [80] });
    await node.must([node.binary, "gc", "--id", old.id, "--force"]);

    expect((await node.ledger("undo", old.id, "--dry-run")).stdout).toContain(
      "behind those for 80/tcp of default/ingress-new",
    );
    expect(await node.ledger("undo", old.id)).toMatchObject({
      status: 0,
      stdout: expect.stringContaining("ingress-new"),
    });
    const answers = [node.answer(80), node.answer(80, { host: NODE_ADDRESS.ipv6 }), node.answer(81)];
    expect(await Promise.all(answers)).toEqual(["ingress-new", "ingress-new", "old"]);
  });

  test("does not put a replaced address ahead of the same container's present one", async () => {
    const node = await useNode();
    const old = await node.deadPod("old", { ports: [80] });
    node.remove(node.leaseOf(old));
    await node.startPod("again", { id: old.id, ports: [80] });
    await node.must([node.binary, "undo", old.id]);
    expect([await node.rules(), await node.answer(80)]).toEqual([
      expect.stringContaining(`${old.address}:80`),
      "again",
    ]);
  });

  test.each([true, false])(
    "refuses rules that lead to another pod's address, unless forced (recorded: %s)",
    async (recorded) => {
      const node = await useNode();
      const old = await node.deadPod("old", { ports: [80] });
      await node.must([node.binary, "gc", "--all"]);
      await node.startPod("bystander", { ip: old.address, recorded });

      expect(await node.ledger("undo", old.id)).toMatchObject({
        status: 1,
        stderr: expect.stringMatching(/refused.*--force/),
      });
      expect((await node.json("undo", old.id)).refusals).toMatchObject([{ code: "leads-to-another" }]);
      expect([await node.hasRules(old), node.list(`${DATA_DIR}/holds`)]).toEqual([false, []]);
      await node.ledger("undo", old.id, "--force");
      expect(await node.answer(80)).toBe("bystander");
    },
  );

  test("refuses when it cannot see who has the port", async () => {
    const node = await useNode();
    const old = await node.deadPod("old", { ports: [80] });
    await node.startPod("new", { ports: [80] });
    node.shim("iptables-save", "exit 4");
    expect([(await node.ledger("undo", old.id)).status, await node.answer(80)]).toEqual([1, "new"]);
  });
});

test("a forced gc outlasts repair, watch, CHECK and a DEL of another interface, until undo or the next ADD", async () => {
  const node = await useNode();
  const orphan = await node.startPod("orphan", { ports: [80] });
  const force = () => node.must([node.binary, "gc", "--id", orphan.id, "--force"]);
  await force();
  await node.cni("DEL", orphan, { ifname: "net1", result: undefined, only: ["ledger"] });
  await node.cni("CHECK", orphan, { only: ["ledger"] });
  await node.must([node.binary, "watch", "--once", "--repair"]);
  expect((await node.ledger("repair")).stderr).toContain("an operator removed them");
  expect([await node.hasRules(orphan), await node.findings()]).toEqual([false, ["held"]]);

  await node.must([node.binary, "undo", orphan.id]);
  expect(await node.answer(80)).toBe("orphan");
  await force();
  await node.cni("ADD", orphan, { only: ["portmap", "ledger"] });
  await flush(node);
  await node.must([node.binary, "repair"]);
  expect(await node.answer(80)).toBe("orphan");
});

describe("repair", () => {
  const withoutHostPorts = conflistWith({ portmap: { capabilities: undefined } });

  test("opens no port that portmap never opened, even once host ports are switched on", async () => {
    const node = await useNode();
    node.setConflist(withoutHostPorts);
    const pod = await node.startPod("web", { ports: [80] });
    for (const conflist of [withoutHostPorts, conflistWith()]) {
      node.setConflist(conflist);
      await node.must([node.binary, "repair"]);
      expect(await node.hasRules(pod)).toBe(false);
    }
  });

  test("opens no port again once host ports are switched off, and doctor still says that it is missing", async () => {
    const node = await useNode();
    await node.startPod("web", { ports: [80] });
    node.setConflist(withoutHostPorts);
    await flush(node);
    expect((await node.ledger("repair")).stderr).toContain("no longer gives any plugin the ports");
    expect([await node.isSilent(80), await node.findings()]).toEqual([true, ["missing", "bad-config"]]);
  });

  test.each([
    ["a veth", useNode],
    ["macvlan", useMacvlanNode],
  ])("writes nothing for a pod on %s whose DEL we did not see, though its pause process lives", async (_, use) => {
    const node = await use();
    const pod = await node.startPod("deleted", { ports: [80], byPid: true });
    await node.cni("DEL", pod, { skip: ["ledger"] });
    await node.must([node.binary, "repair"]);
    expect(await node.hasRules(pod)).toBe(false);
  });

  test("takes back what it wrote for a pod whose DEL came while portmap ran", async () => {
    const node = await useNode();
    const pod = await node.startPod("leaving", { ports: [80] });
    await flush(node);
    await node.must(["mkfifo", "/run/go"]);
    node.remove("/opt/cni/bin/portmap");
    const gate = '[ "$CNI_COMMAND" != ADD ] || { touch /run/paused; read -r _ </run/go; }';
    node.write("/opt/cni/bin/portmap", `#!/bin/bash\n${gate}\nexec /usr/lib/cni/portmap\n`, 0o755);
    const repairing = node.ledger("repair");
    await eventually("portmap is about to run", () => node.exists("/run/paused"));

    // The main plugin's DEL has not come yet, so the pod still has its link, its address and its process.
    await node.cni("DEL", pod, { only: ["ledger", "portmap"] });
    await node.must(["tee", "/run/go"], { input: "\n" });
    await repairing;
    expect(await node.hasRules(pod)).toBe(false);
  });
});

test("gc obeys the conflist's collectAll", async () => {
  const node = await useNode({ ledger: { collectAll: true } });
  const dead = await node.deadPod("dead");
  await node.must([node.binary, "gc"]);
  expect(node.exists(node.leaseOf(dead))).toBe(false);
});
