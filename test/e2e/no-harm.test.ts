// ledger costs a live pod nothing, and fails no other plugin's call.

import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { DATA_DIR } from "../support/node.ts";
import { conflistWith, newId } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";

const NFTABLES = { suite: "sid", portmap: { backend: "nftables" } };

describe("a flow is flushed only if its target would be on this node:", () => {
  /** As a Service leaves it. */
  async function flowTo(node, target, port = 5000) {
    const original = ["-s", "10.42.0.77", "-d", "10.43.0.10", "--sport", "40000", "--dport", `${port}`];
    const reply = ["-r", target, "-q", "10.42.0.77", "--reply-port-src", `${port}`, "--reply-port-dst", "40000"];
    await node.must(["conntrack", "-I", "-p", "udp", "-t", "300", ...original, ...reply]);
    return async () => (await node.must(["conntrack", "-L"])).includes(`src=${target} `);
  }
  const wide = conflistWith({ name: "old", subnet: "10.42.0.0/16", bridge: { bridge: "old0" } });

  test.for([
    ["a file that no runtime uses", (node) => node.write("/etc/cni/net.d/99-old.conflist", JSON.stringify(wide))],
    [
      "a later file of the network's name",
      (node) => node.write("/etc/cni/net.d/99-old.conflist", JSON.stringify({ ...wide, name: "cbr0" })),
    ],
    [
      "a dead pod's cached result",
      (node, pod) => node.cache({ ...pod, id: newId() }, { conflist: wide, result: { ips: [] } }),
    ],
    [
      "a range in use, where a route leads to another node",
      (node) => node.must(["ip", "route", "add", "10.42.1.0/24", "via", "192.0.2.2"]),
      "10.42.0.0/16",
    ],
  ])("not by %s", async ([, arrange, subnet = "10.42.0.0/24"]) => {
    const node = await useNode({ subnet });
    await arrange(node, await node.startPod("client", { idle: true }));
    const remote = await flowTo(node, "10.42.1.5");
    const local = await flowTo(node, "10.42.0.200", 5001);
    await node.must([node.binary, "watch", "--once"]);
    expect([await remote(), await local()]).toEqual([true, false]);
  });

  test("not by an undo for a hostPort with the same number", async () => {
    const node = await useNode();
    const old = await node.deadPod("old", { ports: ["53/udp"] });
    await node.must([node.binary, "gc"]);
    const isThere = await flowTo(node, "10.99.1.5", 53);
    await node.must([node.binary, "undo", old.id]);
    expect([await node.hasRules(old), await isThere()]).toEqual([true, true]);
  });
});

test.for(["its record", "its cached result", "its lease"])(
  "a pod whose veth was moved behind a middlebox is alive by %s",
  async (evidence) => {
    const node = await useNode();
    const pod = await node.startPod("web", { ports: [80], recorded: evidence === "its record" });
    if (evidence === "its cached result") node.cache(pod);
    if (evidence !== "its lease") node.remove(node.leaseOf(pod));
    const box = await node.sandbox("box", { byPid: true, idle: true });
    await node.must(["ip", "-batch", "-"], {
      input: `link add up1 type veth peer name up1 netns ${box.pid}\nlink set up1 master cni0 up\nlink set ${pod.link} netns ${box.pid}\n`,
    });
    await node.must(["nsenter", `--net=${box.netns}`, "ip", "-batch", "-"], {
      input: `link add br0 up type bridge\nlink set up1 master br0 up\nlink set ${pod.link} master br0 up\naddress add 10.42.0.250/20 dev br0\n`,
    });
    await node.untilAnswers(80, "web");
    await node.must([node.binary, "gc", "--all", "--grace-seconds", "0"]);
    expect([await node.verdictOf(pod), await node.answer(80)]).toEqual(["live", "web"]);
  },
);

test.for([
  ["with a lock of its own", () => undefined],
  [
    "by iptables-save before 1.8.6",
    (node) => {
      node.shim("iptables", '[[ $1 == -V ]] && echo "iptables v1.8.4 (legacy)" || exec $real "$@"');
      for (const name of ["iptables-restore", "ip6tables-restore"])
        node.shim(name, 'unset XTABLES_LOCKFILE; exec $real "$@"');
    },
  ],
])("legacy tables are read without the xtables lock, %s", async ([, arrange]) => {
  const node = await useNode({ iptables: "legacy" });
  const pod = await node.startPod("web", { ports: [80], recorded: false });
  await node.must(["iptables", "-P", "FORWARD", "DROP"]);
  arrange(node);
  await node.start(["flock", "/run/xtables.lock", "sh", "-c", "echo locked; exec cat"], { readsLines: true }).line();
  expect(await node.cni("ADD", pod, { only: ["ledger"] })).toBe("");
  expect(await node.json("doctor")).toMatchObject({ findings: [{ code: "blocked" }], unchecked: [] });
});

describe.for(["bun", "pkg"])("the child of a killed %s sweep", (binary) => {
  test("ends with it, and so takes nothing from an ID that is back", async () => {
    const node = await useNode({ binary });
    const old = await node.deadPod("svc", { ports: [80] });
    node.shim(
      "iptables-restore",
      'input=$(cat); [[ $input != *-X* ]] || { touch /run/held; sleep 600; }; $real "$@" <<<"$input"',
    );
    const gc = node.start([node.binary, "gc"]);
    await eventually("its write is held", () => node.exists("/run/held"));
    node.signal(gc, "SIGKILL");
    await eventually("no child is left", async () => !/iptables|sleep/.test(await node.must(["ps", "-eo", "comm"])));
    expect(await node.hasRules(old)).toBe(true);
  });
});

describe("portmap's DEL on its nftables backend succeeds with a sweep between its listing and its deletion,", () => {
  test.for([
    ["gc, after an ordinary DEL", ["gc"], { hasLedger: true }],
    ["watch, once the link has gone", ["watch", "--once"], { hasLedger: true, isDead: true }],
    ["gc, where ledger is not in the chain", ["gc"], { isDead: true }],
  ])("by %s", async ([, sweep, { hasLedger, isDead }]) => {
    const node = await useNode(NFTABLES);
    const pod = await node.startPod("old", { ports: [80], idle: true, recorded: Boolean(hasLedger) });
    if (hasLedger) await node.must([node.binary, "gc"]);
    if (isDead) await node.kill(pod);
    if (hasLedger) await node.cni("DEL", pod, { only: ["ledger"] });
    const between = `env -i PATH=$PATH ${node.binary} ${sweep.join(" ")} >/run/swept`;
    node.shim(
      "nft",
      `PATH=\${PATH#*:}; [[ $* == *"-f -"* ]] || exec nft "$@"; input=$(cat); [[ $input != *"delete rule"* ]] || ${between}; nft "$@" <<<"$input"`,
    );

    await node.cni("DEL", pod, { only: ["portmap"] });
    expect([node.read("/run/swept"), await node.must(["nft", "list", "ruleset"])]).toEqual([
      expect.stringMatching(/the program that wrote them is at work|"removed":0/),
      expect.not.stringContaining(pod.id),
    ]);
  });

  test("and a DEL waits for a sweep that has had its last look", async () => {
    const node = await useNode(NFTABLES);
    const pod = await node.startPod("old", { ports: [80], idle: true });
    await node.must([node.binary, "gc"]);
    const note = { ...JSON.parse(node.read(`${DATA_DIR}/sweeps/any.json`)), ids: [pod.id] };
    node.write(`${DATA_DIR}/pending/sweep.json`, JSON.stringify(note));
    const { command, ...call } = node.callFor("DEL", pod, "ledger");
    await node.must(["strace", "-fo/run/trace", "-eopenat", ...command], call);
    expect(node.read("/run/trace").match(/pending\/sweep\.json/g).length).toBeGreaterThan(5);
  });
});

test("portmap's DEL in iptables keeps its chain, since iptables-nft fails on one that goes during the command", async () => {
  const node = await useNode();
  const pod = await node.deadPod("old", { ports: [80] });
  const gc = `env -i PATH=\${PATH#*:} ${node.binary} gc >/run/swept`;
  node.shim("iptables", `[[ $* != *"-F CNI-DN-"* || -e /run/swept ]] || ${gc}; exec $real "$@"`);
  await node.cni("DEL", pod, { only: ["portmap"] });
  expect([node.read("/run/swept"), await node.hasRules(pod)]).toEqual([
    expect.stringContaining("the program that wrote them is at work"),
    false,
  ]);
});

describe("the main plugin's DEL finds its ipMasq rules, with gc --all", () => {
  async function leavingPod(options) {
    const node = await useNode({ ...options, bridge: { ipMasq: true } });
    const pod = await node.leakedPod("old", { ports: [80] });
    await node.cni("DEL", pod, { skip: ["bridge"] });
    return { node, pod };
  }

  test("just before it starts", async () => {
    const { node, pod } = await leavingPod();
    await node.must([node.binary, "gc", "--all"]);
    expect(await node.rules()).toContain(pod.id);
    await node.cni("DEL", pod, { only: ["bridge"] });
    expect([(await node.rules()).includes(pod.id), await node.findings()]).toEqual([false, []]);
  });

  test.for([
    ["its link", "nft", " -s 10.42.0.2 "],
    ["its jump", "legacy", " -s 10.42.0.2/20 "],
  ])("after it has deleted %s, from a directory of any name, in %s", async ([, iptables, source]) => {
    const { node, pod } = await leavingPod({ iptables });
    await node.must(["install", "-D", "/opt/cni/bin/bridge", "/run/kubernetes/bin/bridge"]);
    const gc = `env -i PATH=\${PATH#*:} ${node.binary} watch --once --all >/run/swept`;
    node.shim("iptables", `[[ $* != *"-D POSTROUTING${source}"* || -e /run/swept ]] || ${gc}; exec $real "$@"`);
    const { command, ...call } = node.callFor("DEL", pod, "bridge");
    const { status, stdout } = await node.run(["/run/kubernetes/bin/bridge"], call);
    expect([status, stdout, node.read("/run/swept")]).toEqual([0, "", expect.stringContaining('"removed":0')]);
  });
});

describe("a sweep spares an ID that has come back since its verdict,", () => {
  /** gc is held where it notes the removal, which is after its verdict. */
  async function gcAround(node, meanwhile) {
    const held = ["strace", "-fo/dev/null", `-P${DATA_DIR}/pending`, "-einject=mkdir:signal=STOP:when=1"];
    const gc = node.start([...held, node.binary, "gc"]);
    await eventually("gc has judged", () => node.exists(`${DATA_DIR}/pending`));
    await meanwhile();
    await node.must(["kill", "-CONT", (await node.must(["pgrep", "-x", "ledger"])).trim()]);
    return gc.exited;
  }

  test("while its ADD runs", async () => {
    const node = await useNode();
    const old = await node.deadPod("svc", { ports: [80] });
    const { stdout } = await gcAround(node, async () => {
      // A plugin waits for its input for as long as it takes.
      const { command, env } = node.callFor("ADD", old, "bridge");
      node.start(command, { env });
      await eventually("the ADD runs", async () => /^bridge$/m.test(await node.must(["ps", "-eo", "comm"])));
    });
    expect([stdout, await node.hasRules(old)]).toEqual([
      expect.stringContaining("the program that wrote them is at work"),
      true,
    ]);
  });

  test("once its ADD has ended, without taking its rules even for a moment", async () => {
    const node = await useNode();
    const old = await node.deadPod("svc", { ports: [80] });
    const { status } = await gcAround(node, async () => {
      node.remove(node.leaseOf(old));
      await node.startPod("again", { id: old.id, ip: old.address, ports: [80], recorded: false });
    });
    expect([status, node.events("remove"), await node.answer(80)]).toEqual([0, [], "again"]);
  });
});

test("gc --all deletes only files that are named as libcni names its results", async () => {
  const node = await useNode();
  const old = await node.deadPod("old", { ports: [80] });
  const results = "/var/lib/cni/results";
  node.cache(old);
  const kept = {
    loopback: "\x7fELF",
    "my-own-notes": "",
    [`cbr0-${old.id}-eth0.bak`]: node.read(`${results}/cbr0-${old.id}-eth0`),
  };
  for (const [name, text] of Object.entries(kept)) node.write(`${results}/${name}`, text);
  await node.must(["find", results, "-type", "f", "-exec", "touch", "-d", "-1hour", "{}", "+"]);
  await node.must([node.binary, "gc", "--all"]);
  expect(node.list(results).sort()).toEqual(Object.keys(kept).sort());
});
