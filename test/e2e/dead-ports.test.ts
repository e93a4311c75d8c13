// A hostPort that is dead although portmap's rules are in order, and firewalls that must not be taken for that.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { CONFLIST } from "../support/node.ts";
import { conflistWith, serverNamed } from "../support/pods.ts";
import { connectClient, NODE_ADDRESS } from "../support/traffic.ts";

const shell = (node, script) => node.must(["sh", "-ec", script]);

async function withWeb(options) {
  const node = await useNode(options);
  return { node, web: await node.startPod("web", { ports: [80] }), other: await node.startPod("other") };
}

const dnatIn = (program, entry, chain, target) =>
  `${program} -t nat -N ${chain}; ${program} -t nat -A ${chain} -p tcp --dport 80 -j DNAT --to ${target}; ${program} -t nat ${entry} PREROUTING -j ${chain}`;

test.for([
  ["kube-proxy", dnatIn("iptables", "-I", "KUBE-SEP-A", "10.42.0.3:80")],
  [
    "Docker",
    `${dnatIn("iptables", "-I", "DOCKER", "10.42.0.3:80")} -m addrtype --dst-type LOCAL; iptables -t nat -A OUTPUT -j DOCKER`,
  ],
  ["CRI-O or kubenet", dnatIn("iptables", "-I", "KUBE-HP-OLD", "10.42.0.200:80")],
  [
    "a rule in nftables inet mine early",
    "nft 'table inet mine { chain early { type nat hook prerouting priority -110; tcp dport 80 redirect to :81; }; }'",
  ],
])("a port that is taken by %s is `intercepted`, and its pod does not win", async ([writer, script]) => {
  const { node } = await withWeb();
  await shell(node, script);
  expect(await node.answer(80, { timeout: 400 })).not.toBe("web");
  const rules = await node.rules();
  expect((await node.json("doctor")).findings).toMatchObject([
    { code: "intercepted", message: expect.stringContaining(`80/tcp is taken by ${writer}`) },
  ]);
  expect((await node.ledger("explain", "80")).stdout).toMatch(
    new RegExp(`^80/tcp is dead.*is taken by ${writer}.*1\\. +loses`, "s"),
  );
  await node.must([node.binary, "gc", "--all"]);
  expect(await node.rules()).toBe(rules);
});

test.for([
  ["FORWARD: its policy is to drop", "iptables -P FORWARD DROP"],
  ["FORWARD: its policy is to drop", "iptables -A FORWARD -s 203.0.113.9 -j DROP; iptables -P FORWARD DROP"],
  [
    "--match-set allowed",
    "ipset create allowed hash:ip; iptables -A FORWARD -m set ! --match-set allowed dst -j REJECT",
  ],
  ["the reply", "iptables -P FORWARD DROP; iptables -A FORWARD -d 10.42.0.2 -j ACCEPT"],
  [
    "iptables-legacy filter DOCKER-USER",
    "iptables-legacy -N DOCKER-USER; iptables-legacy -A DOCKER-USER -o cni0 -j DROP; iptables-legacy -A FORWARD -j DOCKER-USER",
  ],
  [
    'iifname "uplink" reject',
    "nft 'table inet wall { chain pass { type filter hook forward priority 10; iifname uplink reject; }; }'",
  ],
  ["a notrack rule", "iptables -t raw -A PREROUTING -i cni0 -j CT --notrack"],
  ["net.ipv4.ip_forward is 0", "echo 0 >/proc/sys/net/ipv4/ip_forward"],
  ["is down", "ls /sys/class/net/cni0/brif | xargs -I{} ip link set {} down"],
  ["is not on the bridge cni0", "ls /sys/class/net/cni0/brif | xargs -I{} ip link set {} nomaster"],
  ["no route to 10.42.0.2", "ip link delete cni0"],
])("a port whose packets are dropped is `blocked`: %s", async ([words, script]) => {
  const { node } = await withWeb();
  await shell(node, script);
  expect(await node.isSilent(80)).toBe(true);
  const { findings } = await node.json("doctor");
  expect(findings).toMatchObject([{ code: "blocked", pod: { name: "web" } }]);
  expect(findings[0].evidence.join("\n")).toContain(words);
});

test("a chain that cannot be listed leaves the path unchecked", async () => {
  const { node } = await withWeb();
  await shell(node, "nft 'table inet wall { chain pass { type filter hook forward priority 10; drop; }; }'");
  await node.hide("/usr/sbin/nft");
  const { status, stdout } = await node.ledger("doctor");
  expect([await node.isSilent(80), status, stdout]).toEqual([
    true,
    1,
    expect.stringMatching(/unchecked: .*wall pass: it cannot be listed/),
  ]);
});

test("a lost shared jump is `missing` also for a pod that only its rules show", async () => {
  const node = await useNode({ installed: false });
  await node.startPod("web", { ports: [80] });
  node.remove("/var/lib/cni/networks");
  await shell(node, "iptables -t nat -F PREROUTING");
  expect([await node.isSilent(80), await node.findings()]).toEqual([true, ["missing", "not-in-chain"]]);
  // With its lease gone, the next pod would get the address of `web`.
  await node.startPod("any", { ports: [81], ip: "10.42.0.9" });
  expect(await node.answer(80)).toBe("web");
});

test("notes name a hostIP that the node has lost, and the policy that drops all but a few clients", async () => {
  const node = await useNode();
  await node.startPod("web", { ports: ["192.0.2.3@80", 81] });
  await shell(
    node,
    `ip address delete 192.0.2.3/24 dev uplink; iptables -P FORWARD DROP
     iptables -A FORWARD -m conntrack --ctstate ESTABLISHED -j ACCEPT; iptables -A FORWARD -s 10.0.0.0/8 -j ACCEPT`,
  );
  expect([await node.isSilent(81), (await node.json("doctor")).notes.map(({ message }) => message)]).toEqual([
    true,
    [
      expect.stringContaining("192.0.2.3 is no address of this node"),
      expect.stringMatching(/81.tcp.*its policy is to drop/),
    ],
  ]);
});

test("a loopback hostIP is followed from the host itself", async () => {
  const node = await useNode();
  await node.startPod("web", { ports: ["127.0.0.1@80"] });
  const ask = () => connectClient(node, { isOnHost: true }).answer(80, { host: "127.0.0.1", timeout: 1000 });
  expect([await ask(), await node.findings()]).toEqual(["web", []]);
  await shell(node, "echo 0 >/proc/sys/net/ipv4/conf/cni0/route_localnet");
  expect([await ask(), await node.findings()]).toEqual([null, ["blocked"]]);
});

test.for([
  [
    "limits who may connect",
    "iptables -P FORWARD DROP; iptables -A FORWARD -s 192.0.2.0/24 -j ACCEPT; iptables -A FORWARD -i cni0 -j ACCEPT",
    ["cannot-tell"],
  ],
  [
    "has a match that we do not know",
    "iptables -A FORWARD -m string --algo bm --string secret -j DROP",
    ["cannot-tell"],
  ],
  ["closes one of the node's addresses", "iptables -t raw -A PREROUTING -d 192.0.2.3 -j DROP", ["partly-open"]],
  [
    "drops others' packets",
    "iptables -A FORWARD -p tcp --dport 22 -j DROP; iptables -A FORWARD -s 10.42.0.3 -j DROP; iptables -P INPUT DROP",
    [],
  ],
])("a firewall that %s is no finding", async ([, script, notes]) => {
  const { node } = await withWeb();
  await shell(node, script);
  const { status, stdout } = await node.ledger("doctor", "--json");
  expect([await node.answer(80), status, JSON.parse(stdout).notes.map(({ code }) => code)]).toEqual(["web", 0, notes]);
});

test("explain names the rule that it cannot judge, and --from settles one that asks who connects", async () => {
  const { node } = await withWeb();
  await shell(node, "iptables -A FORWARD -s 198.51.100.0/24 -j DROP");
  const pathFrom = async (...from) => (await node.json("explain", "80", ...from)).paths[0];
  expect((await pathFrom()).steps.at(-1).text).toContain("-s 198.51.100.0/24");
  const paths = [await pathFrom(), await pathFrom("--from", "198.51.100.7"), await pathFrom("--from", "192.0.2.2")];
  expect(paths.map(({ answer }) => answer)).toEqual(["cannot tell", "does not", "reaches"]);
});

test("a port that no pod has is explained too, and a hidden server is a note", async () => {
  const { node } = await withWeb();
  await shell(
    node,
    "nft 'table inet netavark { chain PREROUTING { type nat hook prerouting priority dstnat; tcp dport 3001 dnat ip to 10.42.0.3:80; }; }'",
  );
  await node.start(serverNamed("host"), { readsLines: true }).line();
  expect([await node.answer(3001), await node.answer(80), await node.answer(443)]).toEqual(["other", "web", "host"]);
  expect((await node.ledger("explain", "3001")).stdout).toMatch(
    /^3001\/tcp is taken by netavark, which sends it to 10.42.0.3:80/,
  );
  expect((await node.ledger("explain", "443")).stdout).toContain("goes to the host itself");
  expect(await node.ledger("doctor")).toMatchObject({
    status: 0,
    stdout: expect.stringMatching(/note: a server on the host listens on 80\/tcp/s),
  });
});

test("a UDP flow that outlives a clean DEL is `pinned-flow`, which gc flushes, and another node's flows stay", async () => {
  const node = await useNode({ installed: false });
  const old = await node.startPod("old", { ports: ["53/udp"] });
  expect(await node.answer("53/udp", { sourcePort: 40_000 })).toBe("old");
  await node.cni("DEL", old);
  await node.kill(old);
  await node.start(serverNamed("host"), { readsLines: true }).line();
  await shell(
    node,
    "conntrack -I -p udp -t 300 -s 192.0.2.2 -d 192.0.2.1 --sport 1 --dport 30053 --dst-nat 10.43.0.9:53",
  );
  expect([await node.isSilent("53/udp", { sourcePort: 40_000 }), await node.findings()]).toEqual([
    true,
    ["pinned-flow", "not-in-chain"],
  ]);

  expect((await node.ledger("gc")).stdout).toContain("Flushed 1 flow");
  expect([await node.answer("53/udp", { sourcePort: 40_000 }), await node.must(["conntrack", "-L"])]).toEqual([
    "host",
    expect.stringContaining("10.43.0.9"),
  ]);
});

test("a pod that asked for a port of a chain without portmap is `no-portmap`, unless Cilium serves it", async () => {
  const node = await useNode();
  node.setConflist({ ...node.conflist, plugins: node.conflist.plugins.slice(0, 1) });
  const web = await node.startPod("web", { ports: [80] });
  node.cache(web);
  expect([await node.isSilent(80), await node.findings()]).toEqual([true, ["no-portmap"]]);
  node.cache(web, { conflist: { ...node.conflist, plugins: [{ type: "cilium-cni" }] } });
  expect(await node.findings()).toEqual([]);
});

test("two live pods at one address are `duplicate-address`, and both keep their rules", async () => {
  const node = await useNode();
  const first = await node.startPod("first", { ports: [80], idle: true });
  node.remove("/var/lib/cni/networks/cbr0");
  const second = await node.startPod("second", { ports: [81], idle: true });
  expect([second.address, await node.findings()]).toEqual([first.address, ["duplicate-address"]]);
  await node.must([node.binary, "gc", "--all"]);
  expect([await node.hasRules(first), await node.hasRules(second)]).toEqual([true, true]);
});

test("a pod on a former network, and a sample file ahead of the cluster's, are `wrong-network`", async () => {
  const node = await useNode();
  const sample = conflistWith({ name: "crio", subnet: "10.85.0.0/24", bridge: { bridge: "crio0" } });
  node.write("/etc/cni/net.d/100-crio-bridge.conflist", JSON.stringify(sample));
  await node.startPod("web", { idle: true });
  expect(await node.findings()).toEqual([]);
  const early = await node.startPod("early", { conflist: sample, idle: true });
  expect((await node.json("doctor")).findings).toMatchObject([{ code: "wrong-network", id: early.id }]);
  await node.must(["mv", CONFLIST, "/etc/cni/net.d/20-cluster.conflist"]);
  expect((await node.json("doctor")).findings).toMatchObject([
    { code: "wrong-network", message: expect.stringContaining("sample network") },
  ]);
});

test("ipMasq rules that a reload took are `missing`, and repair writes them as the plugin did", async () => {
  const node = await useNode({ dualStack: true, bridge: { ipMasq: true } });
  await node.startPod("web", { ports: [80] });
  await node.startPod("plain", { idle: true });
  const sorted = async () => (await node.rules()).split("\n").sort();
  const healthy = await sorted();
  await shell(node, "for program in iptables ip6tables; do $program -t nat -F; $program -t nat -X; done");
  expect(await node.findings()).toEqual(["missing", "missing"]);
  await node.must([node.binary, "repair"]);
  expect([await sorted(), await node.answer(80), await node.findings()]).toEqual([healthy, "web", []]);
});

test("repair writes the IPv6 ports that portmap skips under ip6tables-legacy", async () => {
  const node = await useNode({ dualStack: true, iptables: "legacy" });
  await node.startPod("web", { ports: [80, 443, "53/udp"] });
  const answers = (timeout) =>
    Promise.all([80, 443, "53/udp"].map((port) => node.answer(port, { host: NODE_ADDRESS.ipv6, timeout })));
  await shell(node, "ip6tables -t nat -F");
  expect([await answers(400), await node.findings()]).toEqual([[null, null, null], ["missing"]]);
  await node.must([node.binary, "repair"]);
  expect([await answers(), await node.findings()]).toEqual([["web", "web", "web"], []]);
});
