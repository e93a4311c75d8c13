// An ADD learns from the kernel of the rules that no record shows.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

test.for([
  ["iptables-nft", {}],
  ["iptables-legacy", { iptables: "legacy" }],
  ["nftables", { suite: "sid", portmap: { backend: "nftables" } }],
  ["iptables-legacy, by IPv6 alone", { iptables: "legacy", dualStack: true }, "fd00:42::2"],
  ["iptables-nft, by IPv6 alone", { dualStack: true }, "fd00:42::2"],
])(
  "in %s, a pod without ports gets no dead pod's traffic, in the first call after an install",
  async ([, options, ip = "10.42.0.2"]) => {
    const node = await useNode(options);
    const old = await node.startPod("old", { ports: [80], idle: true, recorded: false });
    await node.cni("DEL", old, { only: ["bridge"] });
    await node.kill(old);
    const pod = await node.startPod("private", { ip, recorded: false });
    const from = { host: NODE_ADDRESS[options.dualStack ? "ipv6" : "ipv4"] };
    expect(await node.answer(80, from)).toBe("private");

    expect([await node.cni("ADD", pod, { only: ["ledger"] }), await node.isSilent(80, from)]).toEqual(["", true]);
  },
);

test.for(["nft", "legacy"])("in %s mode, an ADD that has nothing in its way sweeps nothing", async (iptables) => {
  const node = await useNode({ iptables });
  await node.startPod("neighbour", { ports: [81], idle: true, recorded: false });
  await node.startPod("web", { ports: [80], idle: true });
  node.shim("iptables-restore", "exit 4");
  expect((await node.startPod("private", { idle: true })).complaints).toBe("");
  expect(node.list("/var/lib/cni/ledger").sort()).toEqual(["journal.jsonl", "records"]);
});

const PROGRAMS = ["iptables", "ip6tables"].flatMap((name) => [name, `${name}-save`, `${name}-restore`]);

test.for([
  ["legacy", "nft"],
  ["nft", "legacy"],
])(
  "an ADD removes a dead rule in %s mode, which portmap has left for %s, and names one that is unsure",
  async ([first, next]) => {
    const node = await useNode({ iptables: first });
    await node.deadPod("dead", { ports: [80] });
    await node.leakedPod("leaked", { ports: [81] });
    for (const name of PROGRAMS)
      await node.must(["ln", "-sf", `/usr/sbin/xtables-${next}-multi`, `/etc/alternatives/${name}`]);

    expect([(await node.startPod("new", { ports: [80] })).complaints, await node.answer(80)]).toEqual(["", "new"]);
    expect(await node.must([`iptables-${first}-save`])).not.toContain("--dport 80");
    expect((await node.startPod("other", { ports: [81], idle: true })).complaints).toMatch(
      /81\/tcp of \w+ may be blocked, in another backend, by a rule of default\/leaked/,
    );
  },
);
