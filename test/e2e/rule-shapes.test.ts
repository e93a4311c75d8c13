import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { chainOf, conflistWith, newId } from "../support/pods.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const manyPorts = Array.from({ length: 17 }, (_, index) => `${9000 + index}:80`);

describe.each(["nft", "legacy"])("in %s mode", (iptables) => {
  test.each([
    ["snat off", { portmap: { snat: false } }],
    ["an external mark chain", { portmap: { externalSetMarkChain: "KUBE-MARK-MASQ" } }],
    [
      "conditions",
      {
        portmap: {
          conditionsV4: ["!", "-d", "198.51.100.0/24", "-m", "comment", "--comment", 'it\'s "odd"'],
          conditionsV6: ["-i", "up+"],
        },
      },
    ],
    ["more ports than one jump takes", { ports: [80, ...manyPorts] }],
    ["host addresses, of one family only", { ports: [`${NODE_ADDRESS.ipv4}@80`, "0.0.0.0@81"] }],
    ["an ID that the comment cuts short", { id: `a.b_c-${"x".repeat(300)}` }],
    ["an ID of one letter", { id: "A" }],
  ])("a dead pod's rules go, with %s", async (_, { ports = [80], id, ...options }) => {
    const node = await useNode({ iptables, dualStack: true, ...options });
    for (const program of ["iptables", "ip6tables"]) await node.must([program, "-t", "nat", "-N", "KUBE-MARK-MASQ"]);
    const old = await node.deadPod("old", { ports, id, recorded: false });
    expect(await node.hasRules(old)).toBe(true);

    expect((await node.startPod("new", { ports: [80] })).complaints).toBe("");
    expect([await node.answer(80), await node.hasRules(old)]).toEqual(["new", false]);
  });

  test("so do the shapes of portmap 0.6, 0.7 and 1.2, and undo brings each back as it was", async () => {
    const node = await useNode({ iptables });
    const web = await node.startPod("web", { ports: [80] });
    const v06 = newId();
    const v07 = newId();
    const v12 = newId();
    const [dn06, dn07, dn12] = [v06, v07, v12].map((id) => chainOf({ id }));
    const sn06 = dn06.replace("-DN-", "-SN-");
    const comment = (kind, id) => `-m comment --comment "${kind} name: \\"cbr0\\" id: \\"${id}\\""`;
    const clean = await node.rules();
    const lines = [
      ...[dn06, sn06, dn07, dn12, "CNI-HOSTPORT-SNAT"].map((chain) => `-N ${chain}`),
      "-A POSTROUTING -s 127.0.0.1/32 ! -d 127.0.0.1/32 -j CNI-HOSTPORT-SNAT",
      `-I CNI-HOSTPORT-DNAT ${comment("dnat", v06)} -j ${dn06}`,
      `-A ${dn06} -p tcp --dport 80 -j DNAT --to-destination 10.42.0.6:80`,
      `-A CNI-HOSTPORT-SNAT ${comment("snat", v06)} -j ${sn06}`,
      `-A ${sn06} -p tcp -s 127.0.0.1 -d 10.42.0.6 --dport 80 -j MASQUERADE`,
      `-I CNI-HOSTPORT-DNAT -p tcp ${comment("dnat", v07)} -m multiport --dports 80 -j ${dn07}`,
      `-A ${dn07} -p tcp -s 10.42.0.7 --dport 80 -j CNI-HOSTPORT-SETMARK`,
      `-A ${dn07} -p tcp --dport 80 -j DNAT --to-destination 10.42.0.7:80`,
      `-A CNI-HOSTPORT-DNAT -p sctp ${comment("dnat", v12)} -m multiport --dports 80 -j ${dn12}`,
      `-A ${dn12} -p sctp -s 0.0.0.0/0 --dport 80 -j CNI-HOSTPORT-SETMARK`,
      `-A ${dn12} -p sctp --dport 80 -j DNAT --to-destination 10.42.0.12:80`,
    ];
    await node.must(["iptables-restore", "--noflush"], { input: `*nat\n${lines.join("\n")}\nCOMMIT\n` });
    const littered = await node.rules();
    expect(await node.isSilent(80)).toBe(true);

    await node.cni("CHECK", web, { only: ["ledger"] });
    expect(await node.answer(80)).toBe("web");
    expect((await node.rules()).replace(/^.*CNI-HOSTPORT-SNAT.*\n/gm, "")).toBe(clean);

    for (const id of [v07, v06, v12]) expect((await node.ledger("undo", id, "--force")).status).toBe(0);
    expect(await node.rules()).toBe(littered);
  });

  test("a table with no hostPort chain is empty, not unreadable", async () => {
    const node = await useNode({ iptables });
    expect(await node.cni("DEL", { id: newId(), netns: "", ports: [80] }, { only: ["ledger"] })).toBe("");
  });

  test("a dead chain that a foreign rule pins does not keep the other dead chains", async () => {
    const node = await useNode({ iptables });
    const pinned = await node.startPod("pinned", { ports: [81], idle: true });
    const dead = await node.deadPod("dead", { ports: [80] });
    await node.kill(pinned);
    await node.must(["iptables", "-t", "nat", "-A", "INPUT", "-j", "RETURN"]);
    await node.must(["iptables-restore", "--noflush"], {
      input: `*nat\n-N ADMIN\n-A ADMIN -j ${chainOf(pinned)}\nCOMMIT\n`,
    });

    expect(await node.cni("DEL", { id: newId(), netns: "", ports: [] }, { only: ["ledger"] })).toContain(
      "cannot remove",
    );
    expect([await node.hasRules(pinned), await node.hasRules(dead)]).toEqual([true, false]);
  });
});

test("a native nftables rule in the nat table does not blind gc, and one in the shared chain is reported", async () => {
  const node = await useNode();
  const old = await node.deadPod("old", { ports: [80] });
  await node.must(["nft", "add chain ip nat NATIVE; add rule ip nat NATIVE meta mark set numgen inc mod 2"]);
  expect((await node.json("gc")).removed.map(({ id }) => id)).toEqual([old.id]);

  await node.must(["nft", "add rule ip nat CNI-HOSTPORT-DNAT meta mark set numgen inc mod 2"]);
  expect(await node.ledger("gc")).toMatchObject({
    status: 1,
    stderr: expect.stringContaining("cannot list CNI-HOSTPORT-DNAT"),
  });
});

test("gc removes rules in the mode that PATH does not select, and doctor names the split", async () => {
  const node = await useNode({ iptables: "legacy" });
  const old = await node.deadPod("old", { ports: [80] });
  for (const name of [
    "iptables",
    "iptables-save",
    "iptables-restore",
    "ip6tables",
    "ip6tables-save",
    "ip6tables-restore",
  ]) {
    await node.must(["ln", "-sf", "/usr/sbin/xtables-nft-multi", `/etc/alternatives/${name}`]);
  }
  await node.startPod("new", { ports: [80], recorded: false });
  expect(await node.findings()).toEqual(["stale", "split-backend", "leaked-lease"]);

  await node.ledger("gc", "--all");
  expect(await node.must(["iptables-legacy-save"])).not.toContain(chainOf(old));
  expect([await node.answer(80), await node.findings()]).toEqual(["new", []]);
});

test("commands do not load a mode that is not in use", async () => {
  const nft = await useNode();
  const legacy = await useNode({ iptables: "legacy" });
  for (const node of [nft, legacy]) {
    await node.deadPod("old", { ports: [80] });
    expect((await node.json("gc")).removed).toHaveLength(1);
  }
  expect(await nft.must(["cat", "/proc/net/ip_tables_names", "/proc/net/ip6_tables_names"])).toBe("");
  expect(await legacy.must(["nft", "list", "tables"])).toBe("");
});

test("plugin calls never list the whole table, and an ADD without ports runs no program", async () => {
  const node = await useNode();
  await node.deadPod("old", { ports: [80] });
  const portless = await node.startPod("portless", { recorded: false });
  const web = await node.startPod("web", { ports: [80], recorded: false });
  for (const program of ["iptables", "iptables-save", "ip6tables-save", "nft", "nsenter", "ip"]) {
    node.shim(program, `echo "${program} $*" >>/run/ran; exec $real "$@"`);
  }
  for (const program of ["iptables-restore", "ip6tables-restore"]) node.shim(program, `tee -a /run/ran | $real "$@"`);

  await node.cni("ADD", portless, { only: ["ledger"] });
  expect(node.exists("/run/ran")).toBe(false);
  for (const verb of ["ADD", "CHECK", "DEL"]) await node.cni(verb, web, { only: ["ledger"] });
  expect(node.read("/run/ran")).toContain("-S CNI-HOSTPORT-DNAT");
  expect(node.read("/run/ran")).not.toMatch(/-save|-S$|-F |^:|ruleset/m);
});

test("gc --network leaves other networks alone", async () => {
  const node = await useNode();
  const conflist = conflistWith({ name: "second", subnet: "10.43.0.0/24", bridge: { bridge: "cni1" } });
  const first = await node.deadPod("first", { ports: [80] });
  const second = await node.deadPod("second", { ports: [81], conflist });
  await node.ledger("gc", "--network", "second");
  expect([await node.hasRules(first), await node.hasRules(second)]).toEqual([true, false]);
  expect(node.recordFileOf(first)).toBeDefined();
});
