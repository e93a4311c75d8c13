// A cure is a port that answers.

import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { DATA_DIR } from "../support/node.ts";
import { chainOf } from "../support/pods.ts";

const shell = (node, script) => node.must(["sh", "-ec", script]);
const FLUSH = "iptables -t nat -F; iptables -t nat -X";
const failsWith = (text) => ({ status: 1, stderr: expect.stringContaining(text) });

describe("a port that is still dead makes", () => {
  test("gc fail, with the cause", async () => {
    const node = await useNode();
    await node.deadPod("old", { ports: [80, 443] });
    await node.startPod("new", { ports: [80, 443], recorded: false });
    await shell(node, "iptables -A FORWARD -p tcp --dport 80 -j DROP");
    const result = await node.ledger("gc");
    expect(result).toMatchObject(failsWith("80/tcp is blocked at iptables-nft filter FORWARD"));
    expect([result.stdout.match(/^\S+ now reaches/gm), await node.answer(443)]).toEqual([
      ["443/tcp now reaches"],
      "new",
    ]);
  });

  test.for([
    ["behind a FORWARD policy", (node) => shell(node, "iptables -P FORWARD DROP"), "FORWARD"],
    [
      "behind a dead pod's rule from a saved ruleset",
      (node) => shell(node, "iptables-restore </run/saved"),
      "fix: ledger gc",
    ],
  ])("repair fail, %s", async ([, block, cause]) => {
    const node = await useNode();
    await node.deadPod("old", { ports: [80] });
    await shell(node, "iptables-save -t nat >/run/saved");
    await node.startPod("web", { ports: [80] });
    await shell(node, FLUSH);
    await block(node);
    const result = await node.ledger("repair");
    expect(result).toMatchObject({ ...failsWith(cause), stdout: expect.not.stringMatching(/Repaired|now reaches/) });
    expect(await node.isSilent(80)).toBe(true);
  });
});

test("a forced gc that takes nothing fails, and does not keep repair away", async () => {
  const node = await useNode();
  const web = await node.startPod("web", { ports: [80] });
  await shell(node, FLUSH);
  expect(await node.ledger("gc", "--id", web.id, "--force")).toMatchObject(failsWith("it has no hostPort rule"));
  await node.must([node.binary, "repair"]);
  expect(await node.answer(80)).toBe("web");
});

test.for([
  ["with its daemon's PATH", {}],
  ["where the other pods' rules are", { hostPids: true }],
])("repair from a shell in the other iptables mode writes to the runtime's, %s", async ([, options]) => {
  const node = await useNode({ iptables: "legacy", installed: false, ...options });
  const [web, other] = await Promise.all([80, 81].map((port) => node.startPod(`p${port}`, { ports: [port] })));
  for (const pod of [web, other]) node.cache(pod);
  await shell(
    node,
    "mkdir /run/nft; for p in iptables iptables-save iptables-restore; do ln -s /usr/sbin/xtables-nft-multi /run/nft/$p; done",
  );
  const fromShell = (...args) => node.run(["sh", "-c", 'PATH=/run/nft:$PATH exec "$@"', "sh", node.binary, ...args]);
  expect((await fromShell("doctor")).stdout).not.toContain("split-backend");

  await (options.hostPids ? node.cni("DEL", web, { only: ["portmap"] }) : shell(node, FLUSH));
  expect([(await fromShell("repair")).status, await node.answer(80)]).toEqual([0, "p80"]);
  expect(await node.must(["iptables-nft-save"])).not.toContain(chainOf(web));
});

test("repair declines where nothing shows which of two iptables modes the runtime uses", async () => {
  const node = await useNode({ iptables: "legacy", installed: false, hostPids: true });
  node.cache(await node.startPod("web", { ports: [80], idle: true }));
  await shell(node, `${FLUSH}; ln -s /usr/sbin/xtables-nft-multi /run/shims/iptables`);
  expect(await node.ledger("repair")).toMatchObject(failsWith("which iptables mode the runtime uses"));
});

test.for(["nft", "legacy"])("repair writes a range as portmap does, with few of its runs, in %s", async (iptables) => {
  const node = await useNode({ iptables, portmap: { conditionsV4: ["!", "-s", "203.0.113.0/24"] } });
  node.shim("iptables", 'echo "$*" >>/run/calls; exec $real "$@"');
  const range = Array.from({ length: 40 }, (_, index) => `${1000 + index}:80`);
  const pod = await node.startPod("media", { ports: ["192.0.2.3@999:80", ...range, "53/udp"] });
  const sortedRules = async () => (await node.rules()).replace(/ \[.*/g, "").split("\n").sort();
  const before = await sortedRules();
  await shell(node, FLUSH);
  node.remove("/run/calls");

  await node.must([node.binary, "repair"]);
  expect([await sortedRules(), await node.answer(1039)]).toEqual([before, "media"]);
  expect([1000, 1039].map((port) => node.read("/run/calls").includes(`--dport ${port} `))).toEqual([true, false]);
  await node.cni("DEL", pod);
  expect(await node.hasRules(pod)).toBe(false);
});

describe("a nat table that iptables calls incompatible is a finding, whose fix works,", () => {
  async function applyFix(node) {
    const { findings } = await node.json("doctor");
    const { fix } = findings.find(({ code }) => code === "incompatible-table");
    await node.must(["sh", "-ec", /then run "(.*)"/.exec(fix)[1].replace("ledger", node.binary)]);
  }

  test.for([
    ["for a native rule", "add rule ip nat POSTROUTING ip saddr 203.0.113.1 masquerade"],
    [
      "for a native chain, under iptables 1.8.7",
      "add chain ip nat mine { type nat hook postrouting priority 100; }; add rule ip nat mine ip saddr 203.0.113.1 masquerade",
      "bullseye",
    ],
  ])("%s", async ([, native, suite]) => {
    const node = await useNode({ suite });
    await node.startPod("web", { ports: [80] });
    await node.must(["nft", native]);
    await applyFix(node);
    await node.startPod("next", { ports: ["81:80"] });
    expect([await node.answer(80), await node.answer(81), await node.findings()]).toEqual(["web", "next", []]);
  });

  test("for a ruleset that nft has restored, where a forced gc can take nothing", async () => {
    const node = await useNode();
    const old = await node.deadPod("old", { ports: [80] });
    node.cache(await node.startPod("new", { ports: [80], recorded: false }));
    await shell(node, "nft list ruleset >/run/dump; nft flush ruleset; nft -f /run/dump");
    expect(await node.ledger("gc", "--id", old.id, "--force")).toMatchObject(failsWith("incompatible"));
    expect((await node.ledger("doctor")).stdout).not.toContain("--force");
    await applyFix(node);
    expect([await node.answer(80), await node.findings()]).toEqual(["new", ["leaked-lease"]]);
  });

  test("but not where no port rule goes into it", async () => {
    const node = await useNode({ iptables: "legacy" });
    await node.startPod("web", { ports: [80], idle: true });
    await node.must([
      "nft",
      "add table ip nat; add chain ip nat mine { type nat hook postrouting priority 100; }; add rule ip nat mine ip saddr 203.0.113.1 masquerade",
    ]);
    expect(await node.findings()).toEqual([]);
  });
});

test("a repair is journalled before it is made, and one that keeps failing only once", async () => {
  const node = await useNode();
  const fail = `{ cp -n ${DATA_DIR}/journal.jsonl /run/seen; exit 4; }`;
  node.shim("iptables", `[[ -z $CNI_COMMAND || ! -e /run/fails ]] || ${fail}; exec $real "$@"`);
  await node.startPod("web", { ports: [80] });
  await shell(node, `${FLUSH}; touch /run/fails`);
  const statuses = [(await node.ledger("repair")).status, (await node.ledger("repair")).status];
  node.remove("/run/fails");
  await node.must([node.binary, "repair"]);
  const events = node.journal().flatMap(({ event }) => (event.startsWith("repair") ? event : []));
  expect([statuses, node.read("/run/seen"), events]).toEqual([
    [1, 1],
    expect.stringContaining('"event":"repair"'),
    ["repair", "repair-failed", "repair"],
  ]);
});

test("a put-back that keeps failing is reported and tried again, however old its removal is", async () => {
  const node = await useNode();
  const web = await node.startPod("web", { ports: [80] });
  await node.must([node.binary, "gc", "--id", web.id, "--force"]);
  node.remove(`${DATA_DIR}/holds`);
  // As a sweep leaves it that was killed before its recheck.
  const stamp = JSON.parse(node.read(node.recordFileOf(web)));
  const removals = node.events("remove").map((removal) => ({ ...removal, cause: "stale" }));
  node.write(`${DATA_DIR}/pending/killed.json`, JSON.stringify({ ...stamp, removals }));
  function age() {
    for (const path of node.list(`${DATA_DIR}/pending`).map((name) => `${DATA_DIR}/pending/${name}`))
      node.write(path, JSON.stringify({ ...JSON.parse(node.read(path)), uptime: stamp.uptime - 600 }));
  }

  const unshim = node.shim(
    "iptables-restore",
    'input=$(cat); [[ $input != *"-A "* ]] || exit 4; $real "$@" <<<"$input"',
  );
  for (let sweeps = 0; sweeps < 2; sweeps++) {
    age();
    expect(await node.ledger("gc")).toMatchObject(failsWith("cannot put back"));
  }
  unshim();
  await node.must([node.binary, "gc"]);
  expect(await node.answer(80)).toBe("web");
});
