// Pods and the host as clients, each held against real traffic.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { connectClient, NODE_ADDRESS } from "../support/traffic.ts";

const shell = (node, script) => node.must(["sh", "-ec", script]);
const NF_OFF = "sysctl -qw net.bridge.bridge-nf-call-iptables=0";
const NO_MASQUERADE = "iptables -t nat -F CNI-HOSTPORT-MASQ";

async function withPods(bridge) {
  const node = await useNode({ bridge });
  await shell(node, "sysctl -qw net.bridge.bridge-nf-call-iptables=1");
  return { node, web: await node.startPod("web", { ports: [80] }), app: await node.startPod("app") };
}

/** Whether the port answers, what `explain` says, and its last step. */
async function compare(node, client, from, host = NODE_ADDRESS.ipv4) {
  const { answer, steps } = (await node.json("explain", "80", "--from", from)).paths.find(
    ({ address }) => address === host,
  );
  const answered = await client.answer(80, { host, timeout: answer === "reaches" ? 8000 : 300 });
  return [answered, answer, steps.at(-1).text];
}
const outcomeOf = (cause) =>
  cause ? [null, "does not", expect.stringContaining(cause)] : ["web", "reaches", expect.any(String)];

test.for([
  ["web", "in hairpin mode", { hairpinMode: true }, "true"],
  ["web", "with neither", {}, "true", "hairpin mode is off"],
  ["web", "on a bridge that passes netfilter by", {}, NF_OFF],
  ["web", "unmasqueraded", { hairpinMode: true }, NO_MASQUERADE, "from its own address"],
  ["app", "unmasqueraded", {}, NO_MASQUERADE],
  ["app", "unmasqueraded, past netfilter", {}, `${NO_MASQUERADE}; ${NF_OFF}`, "bridge-nf-call-iptables is 0"],
  ["app", "behind a rule for its link", {}, "iptables -A FORWARD -i cni0 -o cni0 -j DROP", "-j DROP"],
])("%s connects to web's hostPort %s", async ([name, , bridge, script, cause]) => {
  const { node, ...pods } = await withPods(bridge);
  await shell(node, script);
  const { netns, address } = pods[name];
  expect(await compare(node, connectClient(node, { netns }), address)).toEqual(outcomeOf(cause));
});

test("a promiscuous bridge leaves it open whether a pod reaches itself", async () => {
  const { node, web } = await withPods({ promiscMode: true });
  const { paths } = await node.json("explain", "80", "--from", web.address);
  expect(paths.map(({ answer }) => answer)).toEqual(["cannot tell", "cannot tell"]);
});

test.for([
  [NODE_ADDRESS.ipv4, "iptables -P FORWARD DROP; sysctl -qw net.ipv4.conf.cni0.route_localnet=0"],
  [NODE_ADDRESS.ipv4, "iptables -A OUTPUT -o cni0 -j DROP; iptables -A OUTPUT -d 10.42.0.2 -j DROP", "-j DROP"],
  ["127.0.0.1", "true"],
  ["127.0.0.1", "sysctl -qw net.ipv4.conf.cni0.route_localnet=0", "route_localnet is 0"],
])("the host connects to %s after: %s", async ([address, script, cause]) => {
  const { node } = await withPods();
  await shell(node, script);
  expect(await compare(node, connectClient(node, { isOnHost: true }), address, address)).toEqual(outcomeOf(cause));
});

const serviceTo = (endpoint, protocol, port) => `iptables-restore --noflush <<END
*nat
:KUBE-SERVICES -
:KUBE-SVC-A -
:KUBE-SEP-A -
-I PREROUTING -j KUBE-SERVICES
-I OUTPUT -j KUBE-SERVICES
-A KUBE-SERVICES -d 10.43.0.10/32 -p ${protocol} -m comment --comment "default/svc cluster IP" -m ${protocol} --dport ${port} -j KUBE-SVC-A
-A KUBE-SVC-A -j KUBE-SEP-A
-A KUBE-SEP-A -p ${protocol} -j DNAT --to-destination ${endpoint}:${port}
COMMIT
END
`;

test.for([
  ["nothing else", "true", null, ["bridge-nf-off"]],
  ["every client masqueraded", "iptables -t nat -A POSTROUTING -m conntrack --ctstate DNAT -j MASQUERADE", "web", []],
  ["the bridge's own switch on", "ip link set cni0 type bridge nf_call_iptables 1", "web", []],
])(
  "a Service on the client's bridge, with bridge-nf-call-iptables off and %s",
  async ([, script, answer, findings]) => {
    const { node, web, app } = await withPods();
    await shell(node, `${serviceTo(web.address, "tcp", 80)} ${NF_OFF}; ${script}`);
    const answered = await connectClient(node, app).answer(80, { host: "10.43.0.10", timeout: answer ? 8000 : 300 });
    expect([answered, await node.findings()]).toEqual([answer, findings]);
  },
);

test("explain shows a Service's flow that is pinned to an endpoint on another node", async () => {
  const { node, web, app } = await withPods();
  await shell(node, `${serviceTo("10.42.99.5", "udp", 53)} ip route add 10.42.99.0/24 via 192.0.2.2`);
  expect(await connectClient(node, app).answer("53/udp", { host: "10.43.0.10", timeout: 300 })).toBe(null);
  await shell(node, `iptables -t nat -R KUBE-SEP-A 1 -p udp -j DNAT --to-destination ${web.address}:53`);
  expect((await node.ledger("explain", "10.43.0.10")).stdout).toContain(
    "1 flow to 10.43.0.10:53/udp went to 10.42.99.5:53, 1 never answered",
  );
});

test("explain counts a hostPort's flows, and leaves out those that only pass the node", async () => {
  const { node, web, app } = await withPods();
  const answers = [await node.answer(80), await connectClient(node, app).answer(80, { host: web.address })];
  await shell(node, "iptables -A FORWARD -s 10.42.0.2 -j DROP; iptables -t raw -A PREROUTING -s 10.42.0.2 -j DROP");
  answers.push(await node.answer(80, { timeout: 300 }));
  expect([answers, (await node.json("explain", "80")).flows]).toEqual([
    ["web", "web", null],
    [{ to: "192.0.2.1:80/tcp", went: "10.42.0.2:80", flows: 2, unanswered: 1, halfOpen: 0 }],
  ]);
});

test.for([
  ["the hostPort takes it", "true", "web", ["10.43.0.1"]],
  [
    "kube-proxy keeps it for IPVS",
    `ipset create KUBE-CLUSTER-IP hash:ip,port; ipset add KUBE-CLUSTER-IP 10.43.0.1,tcp:80
     iptables -t nat -I PREROUTING -m set --match-set KUBE-CLUSTER-IP dst,dst -j ACCEPT`,
    null,
    [],
  ],
])("a pod connects to a Service's address on kube-ipvs0, and %s", async ([, script, answer, taken]) => {
  const { node, app } = await withPods();
  await shell(node, `ip link add kube-ipvs0 type bridge; ip address add 10.43.0.1/32 dev kube-ipvs0; ${script}`);
  const { paths } = await node.json("explain", "80", "--from", app.address);
  expect(paths.map(({ address, answer }) => [address, answer])).toEqual(
    [NODE_ADDRESS.ipv4, NODE_ADDRESS.second, ...taken].map((address) => [address, "reaches"]),
  );
  expect(await connectClient(node, app).answer(80, { host: "10.43.0.1", timeout: answer ? 8000 : 300 })).toBe(answer);
});
