// The oldest and the newest iptables, nft and plugins that nodes are likely to have.

import { symlinkSync } from "node:fs";
import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { SYSTEM_PATH } from "../support/paths.ts";
import { conflistWith } from "../support/pods.ts";
import { suiteTools } from "../support/suites.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const OLDER_FIRST = { env: { PATH: `${suiteTools("bullseye")}:${SYSTEM_PATH}` } };

test.each([
  ["bullseye", /v1\.8\.7 /],
  ["sid", /v1\.8\.(1[3-9]|[2-9]\d) /],
])(
  "with Debian %s's iptables, a dead pod's rules go, come back by undo, and a live one's are repaired",
  async (suite, version) => {
    const node = await useNode({ suite, dualStack: true });
    expect(await node.must(["iptables", "-V"])).toMatch(version);
    const old = await node.deadPod("old", { ports: [80, "53/udp"] });
    expect((await node.startPod("new", { ports: [80] })).complaints).toBe("");
    expect([
      await node.answer(80),
      await node.answer(80, { host: NODE_ADDRESS.ipv6 }),
      await node.hasRules(old),
    ]).toEqual(["new", "new", false]);

    await node.must([node.binary, "gc", "--all"]);
    const rules = await node.rules();
    await node.must(["iptables", "-t", "nat", "-F", "CNI-HOSTPORT-DNAT"]);
    expect(await node.findings()).toEqual(["missing"]);
    await node.must([node.binary, "repair"]);
    expect(await node.rules()).toBe(rules);
    await node.must([node.binary, "undo", old.id]);
    expect([await node.hasRules(old), await node.answer(80)]).toEqual([true, "new"]);
  },
);

describe("an iptables 1.8.7 on PATH, which prints a later one's rules without their ports", () => {
  test.each(["its ADDs recorded", "k0s bundles"])("yields to the one that %s", async (source) => {
    const node = await useNode({ suite: "sid" });
    const recorded = source === "its ADDs recorded";
    if (!recorded)
      await node
        .must(["mkdir", "-p", "/var/lib/k0s"])
        .then(() => symlinkSync(suiteTools("sid"), node.path("/var/lib/k0s/bin")));
    await node.startPod("live", { ports: ["81:80"], recorded });
    const rules = await node.rules();
    await node.deadPod("old", { ports: [80], recorded });
    expect(await node.must(["iptables-save"], OLDER_FIRST)).not.toContain("--dport 81");

    await node.must([node.binary, "watch", "--once", "--repair"], OLDER_FIRST);
    expect([await node.rules(), await node.answer(81)]).toEqual([rules, "live"]);
  });

  test("makes no rule missing where it is the only one known, and doctor says what it could not read", async () => {
    const node = await useNode({ suite: "sid" });
    const live = await node.startPod("live", { ports: [80], recorded: false });
    node.cache(live);
    const rules = await node.rules();
    const { status, stdout } = await node.run([node.binary, "doctor", "--json"], OLDER_FIRST);
    expect([status, JSON.parse(stdout)]).toMatchObject([
      1,
      { findings: [], unchecked: [expect.stringContaining("shows no port")] },
    ]);
    await node.run([node.binary, "watch", "--once", "--repair"], OLDER_FIRST);
    expect(await node.rules()).toBe(rules);
  });
});

test("a family that cannot be read keeps neither gc nor repair from the other", async () => {
  const node = await useNode({ dualStack: true });
  await node.startPod("live", { ports: ["81:80"] });
  const conflist = conflistWith();
  const old = await node.deadPod("old", { ports: [80], recorded: false, conflist });
  for (const program of ["ip6tables-save", "ip6tables-restore"]) node.shim(program, "exit 3");
  expect(await node.ledger("gc")).toMatchObject({
    status: 1,
    stdout: expect.stringContaining(`ledger undo ${old.id.slice(0, 12)}`),
  });

  await node.must(["iptables", "-t", "nat", "-F", "CNI-HOSTPORT-DNAT"]);
  expect(await node.json("doctor")).toMatchObject({
    findings: expect.arrayContaining([expect.objectContaining({ code: "missing" })]),
  });
  await node.ledger("repair");
  expect(await node.answer(81)).toBe("live");
});

describe("portmap 1.9 on its nftables backend", () => {
  const useNftablesNode = () =>
    useNode({
      suite: "sid",
      dualStack: true,
      portmap: { backend: "nftables" },
      bridge: { ipMasq: true, ipMasqBackend: "nftables" },
    });
  const answers = (node) => Promise.all([node.answer(80), node.answer(80, { host: NODE_ADDRESS.ipv6 })]);
  const rulesIn = async (node) => (await node.must(["nft", "list", "ruleset"])).split("\n").sort();

  test("has a dead pod's rules removed by its successor's ADD, and a live pod's repaired without doubles", async () => {
    const node = await useNftablesNode();
    const old = await node.deadPod("old", { ports: [80] });
    await node.startPod("new", { ports: [80, "192.0.2.1@8443:80"] });
    await node.must([node.binary, "gc", "--all"]);
    const rules = await rulesIn(node);
    expect([await answers(node), rules.join(), await node.rules()]).toEqual([
      ["new", "new"],
      expect.not.stringContaining(old.id.slice(0, 12)),
      "",
    ]);

    for (const damage of [
      "flush chain ip6 cni_hostport hostports; flush chain ip cni_hostport prerouting",
      "delete table ip cni_hostport",
    ]) {
      await node.must(["nft", damage]);
      expect(await node.findings()).toEqual(["missing"]);
      await node.must([node.binary, "repair"]);
      expect([await answers(node), await rulesIn(node)]).toEqual([["new", "new"], rules]);
    }
  });

  test("is swept and undone with nft 0.9.8", async () => {
    const node = await useNftablesNode();
    const old = await node.deadPod("old", { ports: [80], recorded: false });
    await node.startPod("new", { ports: [80], recorded: false });
    const rules = await rulesIn(node);
    expect(await node.must(["nft", "-v"], OLDER_FIRST)).toContain("v0.9.8");
    await node.must([node.binary, "gc", "--all"], OLDER_FIRST);
    expect([await answers(node), (await rulesIn(node)).join()]).toEqual([
      ["new", "new"],
      expect.not.stringContaining(old.id.slice(0, 12)),
    ]);
    await node.must([node.binary, "undo", old.id, "--force"], OLDER_FIRST);
    expect(await rulesIn(node)).toEqual(rules);
  });
});
