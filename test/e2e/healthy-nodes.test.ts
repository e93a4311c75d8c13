// Nodes as people run them, on which real traffic gets through. Their network plugins' rules and links are imitated.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import {
  calicoInIptables,
  calicoInNftables,
  eks,
  flanneld,
  kubeRouter,
  tailscale,
} from "../support/network-plugins.ts";
import { conflistWith } from "../support/pods.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const shell = (node, script) => node.must(["sh", "-ec", script]);

async function said(node) {
  const { findings, notes, unchecked } = await node.json("doctor");
  return [...[...findings, ...notes].map(({ code }) => code), ...unchecked];
}

const ROUTED = { type: "ptp" };
const allowedByIpset = () => `ipset create allowed hash:net; ipset add allowed 10.42.0.0/30
  iptables -A FORWARD -i uplink -m set ! --match-set allowed dst -j REJECT`;

test.for([
  ["Calico in iptables mode", ROUTED, [calicoInIptables]],
  ["Calico in nftables mode", ROUTED, [calicoInNftables]],
  ["Canal in iptables mode", ROUTED, [calicoInIptables, flanneld]],
  ["Canal in nftables mode", ROUTED, [calicoInNftables, flanneld]],
  ["k3s with kube-router", {}, [kubeRouter, flanneld]],
  ["EKS", ROUTED, [eks]],
  ["Tailscale", {}, [tailscale]],
  ["a policy that allows the pod by an ipset", ROUTED, [allowedByIpset]],
])("a port reaches its pod under %s", async ([, bridge, agents]) => {
  const node = await useNode({ dualStack: true, bridge });
  const web = await node.startPod("web", { ports: [80] });
  for (const rulesFor of agents) await shell(node, rulesFor(web));
  expect([await node.answer(80), await node.answer(80, { host: NODE_ADDRESS.ipv6 })]).toEqual(["web", "web"]);
  expect(await said(node)).toEqual([]);
  expect(new Set((await node.json("explain", "80")).paths.map(({ answer }) => answer))).toEqual(new Set(["reaches"]));
});

test.for([
  ["svclb-traefik-1a2b3c4d-x7k2p", []],
  ["svclb-other-1a2b3c4d-x7k2p", ["intercepted"]],
])("on k3s, traefik's load balancer at the node's address is for %s: %j", async ([name, findings]) => {
  const node = await useNode();
  const traefik = await node.startPod("traefik");
  await node.startPod(name, { ports: [80] });
  await shell(
    node,
    `iptables -t nat -N KUBE-SEP-A; iptables -t nat -A KUBE-SEP-A -p tcp -j DNAT --to ${traefik.address}:80
     iptables -t nat -I PREROUTING -d ${NODE_ADDRESS.ipv4} -p tcp --dport 80 -m comment --comment "kube-system/traefik:web loadbalancer IP" -j KUBE-SEP-A`,
  );
  expect([await node.answer(80), await said(node)]).toEqual(["traefik", findings]);
});

test("a packet that is routed to Cilium's link is followed that far, and is no finding", async () => {
  const node = await useNode({ bridge: { type: "ptp" } });
  const { address, link } = await node.startPod("web", { ports: [80] });
  // An untracked second pass, from the other end of the link, stands for the BPF program that takes the packet to the pod.
  await shell(
    node,
    `ip link add cilium_host up type veth peer name cilium_net; ip link set cilium_net up; ip address add 10.42.0.254/32 dev cilium_host
     echo 0 | tee /proc/sys/net/ipv4/conf/*/rp_filter
     ip route replace ${address} dev cilium_host; ip route add ${address} dev ${link} table 100; ip rule add iif cilium_net lookup 100
     ip neigh replace ${address} dev cilium_host lladdr $(cat /sys/class/net/cilium_net/address)
     iptables -t raw -A PREROUTING -i cilium_net -j NOTRACK
     ip -netns $(ip netns | grep -o 'web-[0-9a-f]*') neigh replace 10.42.0.1 dev eth0 lladdr $(cat /sys/class/net/${link}/address)`,
  );
  expect([await node.answer(80), await said(node)]).toEqual(["web", ["cannot-tell"]]);
  expect((await node.json("doctor")).notes[0].evidence.at(-1)).toContain("routed to cilium_host");
});

test("a container that has its port on two networks is no conflict", async () => {
  const node = await useNode();
  const web = await node.startPod("web", { ports: [80] });
  const back = conflistWith({ name: "back", subnet: "10.44.0.0/24", bridge: { bridge: "cni1" } });
  back.plugins[0].ipam.routes = [];
  node.write("/etc/cni/net.d/20-back.conflist", JSON.stringify(back));
  await node.cni("ADD", { ...web }, { conflist: back, ifname: "eth1" });
  expect([await node.answer(80), await said(node)]).toEqual(["web", []]);
});
