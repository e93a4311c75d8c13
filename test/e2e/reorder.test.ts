// A live pod goes ahead of an unsure owner, and nothing is removed.

import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { conflistWith } from "../support/pods.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";
import { eventsOf } from "../support/watch.ts";

const BACKENDS = {
  "iptables-nft": {},
  "iptables-legacy": { iptables: "legacy" },
  nftables: { suite: "sid", portmap: { backend: "nftables" } },
};
const SENDER = { sourcePort: 40_000 };

const answers = (node) => Promise.all([node.answer(80), node.answer(80, { host: NODE_ADDRESS.ipv6 })]);

/** Each rule once, in no order. */
async function rulesOn(node) {
  const text = node.suite ? await node.must(["nft", "--stateless", "list", "ruleset"]) : await node.rules();
  return new Set(text.split("\n"));
}

describe.for(Object.entries(BACKENDS))("on %s", ([backend, options]) => {
  // ip6tables-legacy 1.8.9 makes portmap skip a pod's second IPv6 port, so UDP is tried over IPv4 alone.
  const ports = [80, "0.0.0.0@53/udp"];

  test.for(["ADD", "gc", "watch"])(
    "%s gives the port to the live pod in both families, and moves its flows",
    async (trigger) => {
      const node = await useNode({ ...options, dualStack: true });
      const old = await node.leakedPod("old", { ports });
      const successor = await node.startPod("new", { ports, recorded: false });
      expect([await node.isSilent(80), await node.isSilent("53/udp", SENDER)]).toEqual([true, true]);
      const before = await rulesOn(node);

      if (trigger === "ADD") expect(await node.cni("ADD", successor, { only: ["ledger"] })).toBe("");
      if (trigger === "gc")
        expect(await node.must([node.binary, "gc"])).toMatch(/now reaches.*Put the rules of \w+ behind/s);
      if (trigger === "watch")
        expect(eventsOf({ output: await node.ledger("watch", "--once") })).toContainEqual(
          expect.objectContaining({ event: "reorder", id: old.id, reasonCode: "address-idle" }),
        );
      expect([await answers(node), await node.answer("53/udp", SENDER)]).toEqual([["new", "new"], "new"]);

      await node.ledger("gc");
      expect([await rulesOn(node), await node.findings()]).toEqual([before, ["unsure"]]);
      expect(node.events("reorder")).toMatchObject([
        {
          id: old.id,
          trigger,
          ahead: [{ id: successor.id }],
          moves: [{ backend, family: "ipv4" }, { family: "ipv6" }],
        },
      ]);
    },
  );

  test("undo reverses it and holds, and portmap's CHECK and DEL of both pods succeed", async () => {
    // portmap 1.1.1 fails its own CHECK, and the later one runs here with iptables in nft mode alone.
    const suite = backend === "iptables-legacy" ? undefined : "sid";
    const node = await useNode({ ...options, suite, dualStack: true });
    const old = await node.leakedPod("old", { ports: [80, "53/udp"] });
    const successor = await node.startPod("new", { ports: [80, "53/udp"] });
    for (const pod of suite ? [old, successor] : []) await node.cni("CHECK", pod, { only: ["portmap"] });
    await node.serve(old);
    expect(await node.answer("53/udp", SENDER)).toBe("new");

    expect(await node.must([node.binary, "undo", old.id])).toContain("its place ahead on 80/tcp, 53/udp");
    expect([await node.answer(80), await node.answer("53/udp", SENDER)]).toEqual(["old", "old"]);
    await node.stopProcess(old);
    await node.ledger("gc");
    expect(await node.isSilent(80)).toBe(true);

    await node.cni("DEL", old);
    const next = await node.leakedPod("next", { ports: [81] });
    const last = await node.startPod("last", { ports: ["81:80"] });
    expect(await node.answer(81)).toBe("last");
    for (const pod of [last, next, successor]) await node.cni("DEL", pod, { skip: ["ledger"] });
    expect([...(await rulesOn(node))].join()).not.toMatch(/CNI-DN-|dnat to/);
  });
});

test("report mode and a dry run move nothing, and say what they would", async () => {
  const node = await useNode({ ledger: { mode: "report" } });
  const old = await node.leakedPod("old", { ports: [80] });
  const successor = await node.startPod("new", { ports: [80] });
  expect(successor.complaints).toContain("which report mode leaves in place");
  for (const _ of [1, 2]) await node.ledger("watch", "--once");
  expect((await node.json("gc", "--dry-run")).plannedReorders).toMatchObject([{ id: old.id }]);
  expect([await node.isSilent(80), node.events("would-reorder").map(({ trigger }) => trigger)]).toEqual([
    true,
    ["ADD", "watch"],
  ]);
  expect((await node.json("doctor")).findings[0]).toMatchObject({ code: "shadowed", fix: "ledger gc" });

  node.setConflist(conflistWith());
  await node.ledger("watch", "--once");
  expect([await node.answer(80), (await node.ledger("metrics")).stdout]).toEqual([
    "new",
    expect.stringContaining("ledger_reordered_total 1"),
  ]);
});

describe("a container that is back under its ID at another address, with no record,", () => {
  async function restarted(node, end) {
    const old = await node.startPod("web", { ports: [80], idle: true, recorded: false });
    await end(old);
    node.remove(node.leaseOf(old));
    const pod = await node.startPod("web", { id: old.id, ports: [80], recorded: false });
    expect(await node.isSilent(80)).toBe(true);
    return { old, pod };
  }

  test.for([
    ["iptables-nft", "a cached result"],
    ["iptables-legacy", "a lease alone"],
    ["nftables", "nothing but its rules"],
  ])("loses its old rule on %s, by %s", async ([backend, evidence]) => {
    const node = await useNode(BACKENDS[backend]);
    const { old, pod } = await restarted(node, node.kill);
    if (evidence === "a cached result") node.cache(pod);
    if (evidence === "nothing but its rules") node.remove(node.leaseOf(pod));
    expect((await node.json("gc")).removed).toMatchObject([{ cause: "replaced", addresses: [old.address] }]);
    expect(await node.answer(80)).toBe("web");
  });

  test.for(["iptables-nft", "nftables"])(
    "passes its old rule on %s while the old namespace is still there",
    async (backend) => {
      const node = await useNode(BACKENDS[backend]);
      const { old } = await restarted(node, node.stopProcess);
      expect(await node.json("gc")).toMatchObject({ removed: [], reordered: [{ addresses: [old.address] }] });
      expect(await node.answer(80)).toBe("web");
    },
  );
});

test("the socket file of a runtime that is gone does not keep a port dead", async () => {
  const node = await useNode();
  await node.deadPod("old", { ports: [80], recorded: false });
  node.write("/run/dockershim.sock", "");
  await node.startPod("new", { ports: [80] });
  expect(await node.answer(80)).toBe("new");
});
