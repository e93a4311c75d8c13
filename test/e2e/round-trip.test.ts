// The last hop, the reply and ports that pass for healthy, each held against real traffic.

import { expect, test } from "vitest";
import { leakTwinOfWeb } from "../support/faults.ts";
import { useNode } from "../support/fixture.ts";
import { applyPolicy } from "../support/network-policy.ts";
import { chainOf, serverNamed } from "../support/pods.ts";
import { connectClient } from "../support/traffic.ts";

const shell = (node, script) => node.must(["sh", "-ec", script]);
const FAR = "198.51.100.7";
const TUNNEL = "ip tuntap add tun0 mode tun; ip link set tun0 up";
const CLIENT_IS_FAR = `ip route add default via 192.0.2.2; ip -n client address add ${FAR}/32 dev lo
  ip -n client route add 192.0.2.1/32 dev eth0 src ${FAR}`;

async function withWeb(options) {
  const node = await useNode(options);
  node.web = await node.startPod("web", { ports: [80] });
  return node;
}

async function pathOf(node, ...flags) {
  const [{ answer, steps, inPod, unseen }] = (await node.json("explain", "192.0.2.1:80", ...flags)).paths;
  return { answer, last: `${steps.at(-1)?.place}: ${steps.at(-1)?.text}`, steps, inPod, unseen };
}
const ending = (answer, words) => ({ answer, last: expect.stringContaining(words) });

test.for([
  ["does not", "the pod has no route back", "ip route delete default"],
  ["does not", "leaves the pod by tun0", `${TUNNEL}; ip route replace default dev tun0`],
  [
    "does not",
    "leaves the pod by tun0",
    `${TUNNEL}; ip route add 0.0.0.0/1 dev tun0; ip route add 128.0.0.0/1 dev tun0`,
  ],
  [
    "cannot tell",
    "leaves the pod by tun0",
    `${TUNNEL}; ip route add default dev tun0 table 9; ip rule add not fwmark 9 lookup 9`,
  ],
  ["cannot tell", "selects on the protocol or the port", "ip rule add ipproto tcp sport 80 blackhole"],
  ["does not", "nothing on cni0 has the pod's gateway 10.42.0.77", "ip route replace default via 10.42.0.77"],
  ["cannot tell", "which is not this node", "ip route replace default dev eth0"],
  [
    "does not",
    "sends its replies to 02:00:00:00:00:63",
    "ip neighbour replace 10.42.0.1 dev eth0 lladdr 02:00:00:00:00:63",
  ],
])("a fault in the pod gives %s: %s", async ([answer, words, script]) => {
  const node = await withWeb();
  await node.inPod(node.web, ["sh", "-ec", script]);
  expect([await node.isSilent(80), await pathOf(node)]).toMatchObject([true, ending(answer, words)]);
});

test.for([
  [
    "a rule keeps the pod's own address on eth0",
    {},
    "ip route add default via 10.42.0.1 table 9; ip rule add from 10.42.0.2 lookup 9",
  ],
  ["every client is masqueraded", { suite: "sid", portmap: { masqAll: true } }, "true"],
])("a pod with a tunnel is reached if %s", async ([, options, script]) => {
  const node = await withWeb(options);
  await node.inPod(node.web, ["sh", "-ec", `${script}; ${TUNNEL}; ip route replace default dev tun0`]);
  expect([await node.answer(80), await pathOf(node), await node.findings()]).toMatchObject([
    "web",
    { answer: "reaches", unseen: [] },
    [],
  ]);
});

test.for([
  [
    "docker0, which has no carrier",
    "ip link add docker0 up type bridge; ip link add idle master docker0 type veth; ip address add 198.51.100.1/24 dev docker0",
    "reaches",
  ],
  ["which leads only to containers", "ip route prepend default dev LINK", "cannot tell"],
])("a reply that leaves by %s does not get to the client", async ([words, script, forAnybody]) => {
  const node = await withWeb();
  await shell(node, `${CLIENT_IS_FAR}; ${script.replace("LINK", node.web.link)}`);
  expect([await node.isSilent(80), await pathOf(node, "--from", FAR), (await pathOf(node)).answer]).toMatchObject([
    true,
    ending("does not", words),
    forAnybody,
  ]);
});

test("a distant client's reply that takes the node's other uplink raises no doubt", async () => {
  const node = await withWeb();
  await shell(
    node,
    `ip link add eth1 up type veth peer name wire; ip link set wire up; ip address add 198.51.100.1/24 dev eth1
    ip route add default via 192.0.2.2; ip route add default via 198.51.100.2 table 9; ip rule add iif cni0 to 203.0.113.0/24 lookup 9`,
  );
  expect(await node.json("doctor")).toMatchObject({ findings: [], notes: [] });
});

test("the link of a pod that only its cached result shows is never taken down", async () => {
  const node = await useNode();
  const restarting = await node.leakedPod("restarting", { recorded: false });
  node.cache(restarting);
  node.remove("/var/lib/cni/networks/cbr0");
  await node.startPod("web", { ports: [80], ip: restarting.address });
  const { findings } = await node.json("doctor");
  expect(findings.filter(({ code }) => code === "duplicate-address").map(({ commands }) => commands)).toEqual([[]]);
});

test("a pod whose address is on no veth, as a virtual machine's is, is not judged by its routes", async () => {
  const node = await withWeb();
  await node.inPod(node.web, [
    "sh",
    "-ec",
    "ip address flush dev eth0; ip link add guest type bridge; ip address add 10.42.0.2/20 dev guest",
  ]);
  expect([await pathOf(node), await node.findings()]).toMatchObject([
    { unseen: [expect.stringContaining("virtual machine")] },
    [],
  ]);
});

test("a neighbour entry of an earlier pod is named", async () => {
  const node = await withWeb();
  await shell(
    node,
    "sysctl -qw net.ipv4.neigh.cni0.base_reachable_time_ms=900000; ip neighbour replace 10.42.0.2 dev cni0 lladdr 02:00:00:00:00:63 nud reachable",
  );
  expect([await node.isSilent(80), await pathOf(node)]).toMatchObject([
    true,
    ending("cannot tell", "to 02:00:00:00:00:63"),
  ]);
});

test("the link of a namespace that may be in use is never taken down", async () => {
  const node = await withWeb();
  const old = await leakTwinOfWeb(node);
  await node.serve(old, { idle: true });
  const { findings } = await node.json("doctor");
  expect(findings.map(({ code, commands }) => [code, commands])).toEqual([
    ["blocked", []],
    ["duplicate-address", []],
  ]);
});

test("a namespace that has nothing to do with the pod changes no answer", async () => {
  const node = await withWeb();
  await node.start(["nsenter", `--net=${node.web.netns}`, "sh", "-c", "echo; exec cat"], { readsLines: true }).line();
  await node.stopProcess(node.web);
  const answers = async () => [await pathOf(node), (await node.json("doctor")).findings];
  const refused = await answers();
  await shell(node, "ip address delete 10.42.0.1/20 dev cni0");
  const cutOff = await answers();
  expect([refused[0].inPod, cutOff[0].last]).toEqual([
    expect.stringContaining("no socket listens"),
    expect.stringContaining("gateway"),
  ]);

  const nested = await node.sandbox("nested", { byPid: true });
  await node.inPod(nested, [
    "sh",
    "-ec",
    "ip link add eth0 up type bridge; for last in 1 2; do ip address add 10.42.0.$last/20 dev eth0; done",
  ]);
  expect(await answers()).toEqual(cutOff);
  await shell(node, "ip address add 10.42.0.1/20 dev cni0");
  expect(await answers()).toEqual(refused);
});

test("a pod that ends while it is looked at is not said to be reached", async () => {
  const node = await useNode();
  const web = await node.startPod("web", { ports: [80], byPid: true });
  // An open descriptor keeps the namespace and its link, but is no way in.
  await node.start(["sh", "-c", `exec 3<${web.netns}; echo; exec cat`], { readsLines: true }).line();
  await shell(node, "nft 'table inet slow { chain pass { type filter hook forward priority 0; }; }'");
  node.shim("nft", `[[ $* != *pass* ]] || { kill -9 ${web.pid}; sleep .2; } 2>/dev/null; exec $real "$@"`);
  expect(await pathOf(node)).toMatchObject(ending("cannot tell", "the pod's namespace could not be read"));
});

test("a chain that cannot be listed is in explain's first line, and fails it as it fails doctor", async () => {
  const node = await withWeb();
  await shell(node, "nft 'table inet wall { chain pass { type filter hook forward priority 10; drop; }; }'");
  await node.hide("/usr/sbin/nft");
  expect(await node.ledger("explain", "80")).toMatchObject({
    status: 1,
    stdout: expect.stringMatching(/^.*cannot tell.*it cannot be listed/),
  });
});

test.for([
  [
    "iptables",
    `iptables -t nat -N FLANNEL; iptables -t nat -A POSTROUTING -j FLANNEL
    for rule in "-s 10.42.0.0/16 -d 10.42.0.0/20 -j RETURN" "! -s 10.42.0.0/16 -d 10.42.0.0/20 -j RETURN" "-j MASQUERADE"; do iptables -t nat -A FLANNEL $rule; done`,
  ],
  [
    "nftables",
    `nft 'table ip flannel { chain out { type nat hook postrouting priority 90
    ip saddr 10.42.0.0/16 return; ip saddr != 10.42.0.0/16 return; masquerade; }; }'`,
  ],
  ["a rule for one subnet", "iptables -t nat -A POSTROUTING -s 172.17.0.0/16 -j MASQUERADE"],
])("a path has no masquerade that an ordinary client never meets: %s", async ([, script]) => {
  const node = await withWeb();
  await shell(node, script);
  const { answer, steps } = await pathOf(node);
  expect([await node.answer(80), answer, steps.filter(({ text }) => /masquerade$/i.test(text))]).toEqual([
    "web",
    "reaches",
    [],
  ]);
  expect(await shell(node, "conntrack -L 2>&1")).toContain("src=10.42.0.2 dst=192.0.2.2");
});

test.for([
  ["POSTROUTING", "1 finding"],
  ["OUTPUT", "1 finding"],
  ["PREROUTING", "80/tcp is dead"],
])("after %s has lost its jump, doctor begins with: %s", async ([chain, words]) => {
  const node = await withWeb();
  await shell(node, `iptables -t nat -F ${chain}`);
  const { stdout } = await node.ledger("doctor");
  expect([stdout.slice(0, words.length), await node.answer(80)]).toEqual([
    words,
    chain === "PREROUTING" ? null : "web",
  ]);
});

test("a half-open flow is told from an answered one", async () => {
  const node = await withWeb();
  await node.answer(80);
  await shell(node, "iptables -A FORWARD -s 10.42.0.2 -j DROP");
  expect([await node.isSilent(80), (await node.json("explain", "80")).flows]).toMatchObject([
    true,
    [{ flows: 2, unanswered: 0, halfOpen: 1 }],
  ]);
});

test.for([
  ["pods of this and another node", ["10.42.0.9", "10.42.77.3"], "hash:ip", "does not"],
  ["a local pod, by its subnet", ["10.42.0.9/32"], "hash:net", "does not"],
  ["nobody", [], "hash:net", "does not"],
  ["the client's subnet", ["192.0.2.0/24"], "hash:net", "cannot tell"],
  ["all but one subnet", ["192.0.0.0/8", "192.9.0.0/16 nomatch"], "hash:net", "cannot tell"],
])("a NetworkPolicy that admits %s", async ([, members, type, answer]) => {
  const node = await withWeb();
  await applyPolicy(node, node.web, members, type);
  const messages = (await node.json("doctor")).findings.map(({ message }) => message);
  const isDead = answer === "does not";
  expect([await node.answer(80), (await pathOf(node)).answer, messages]).toEqual([
    isDead ? null : "web",
    answer,
    isDead ? [expect.stringMatching(/, by the NetworkPolicy same-namespace$/)] : [],
  ]);
});

test("a hostPort that takes what pods send to other hosts is found", async () => {
  const node = await withWeb();
  const app = await node.startPod("app", { idle: true });
  await node.start(["nsenter", "--net=/run/netns/client", ...serverNamed("outside")], { readsLines: true }).line();
  await shell(node, "ip -n client route add default via 192.0.2.1");
  const state = async () => [await connectClient(node, app).answer(80, { host: "192.0.2.2" }), await node.findings()];
  expect(await state()).toEqual(["outside", []]);
  await shell(node, "iptables -t nat -R PREROUTING 1 -j CNI-HOSTPORT-DNAT");
  expect(await state()).toEqual(["web", ["takes-egress"]]);
});

test("a rule for 0.0.0.0 itself is dead at every address", async () => {
  const node = await useNode({ installed: false });
  const web = await node.startPod("web", { ports: [80] });
  await shell(
    node,
    `iptables -t nat -F ${chainOf(web)}; iptables -t nat -A ${chainOf(web)} -d 0.0.0.0/32 -p tcp --dport 80 -j DNAT --to ${web.address}:80`,
  );
  expect([await node.isSilent(80), (await node.json("doctor")).findings[0]]).toMatchObject([
    true,
    { code: "blocked", message: expect.stringContaining("dead at every address") },
  ]);
});

test("a port that is left to Cilium gets a note only beside kube-proxy, and explain cannot tell", async () => {
  const node = await useNode();
  node.setConflist({ ...node.conflist, plugins: node.conflist.plugins.slice(0, 1) });
  node.cache(await node.startPod("web", { ports: [80] }), {
    conflist: { ...node.conflist, plugins: [{ type: "cilium-cni" }] },
  });
  const notes = async () => (await node.json("doctor")).notes.map(({ message }) => message);
  expect([await notes(), await pathOf(node)]).toMatchObject([[], ending("cannot tell", "Cilium")]);
  await shell(node, "iptables -t nat -N KUBE-SERVICES; iptables -t nat -A PREROUTING -j KUBE-SERVICES");
  expect(await notes()).toEqual([expect.stringMatching(/^80.tcp may be dead/)]);
});

test("a node port under IPVS is named as one, also from a snapshot", async () => {
  const node = await useNode();
  await shell(
    node,
    `ip link add kube-ipvs0 type bridge; ipset create KUBE-NODE-PORT-TCP bitmap:port range 0-65535; ipset add KUBE-NODE-PORT-TCP 30080
    ${node.binary} snapshot --output /run/saved`,
  );
  for (const flags of [[], ["--snapshot=/run/saved"]]) {
    const headlines = [30080, 30081].map(
      async (port) => (await node.ledger("explain", `192.0.2.1:${port}`, ...flags)).stdout.split("\n")[0],
    );
    expect(await Promise.all(headlines)).toEqual([
      expect.stringContaining("node port of kube-proxy's IPVS"),
      expect.stringContaining("goes to the host itself"),
    ]);
  }
});

test.for([
  ["missing", "ledger repair", (node) => shell(node, "iptables -t nat -F")],
  ["stale", "ledger gc", (node) => node.kill(node.web)],
  ["unsure", "--force", (node) => node.stopProcess(node.web)],
])("explain opens with doctor's finding `%s`, and with none of another port", async ([code, fix, cause]) => {
  const node = await withWeb();
  await node.deadPod("other", { ports: [81] });
  await cause(node);
  const { findings } = await node.json("doctor");
  const own = findings.find((finding) => finding.code === code && finding.id === node.web.id);
  const { findings: explained, paths } = await node.json("explain", "80");
  expect([explained, (await node.json("explain", "web")).findings[0]]).toEqual([[own], own]);
  expect(paths.map(({ answer, inPod }) => inPod ?? answer)).toContain(
    code === "unsure" ? "in which no process runs" : "does not",
  );
  expect((await node.ledger("explain", "80")).stdout.split("\n").slice(0, 8).join("\n")).toContain(fix);
});
