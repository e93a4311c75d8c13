// For each kind of finding, ways to cause it on a node where the pod `web` has the hostPort 80. Where the fix is advice,
// `follow` does what it says. It gets the finding and whatever `cause` returned.

import { crio } from "../../src/writers/crio/writer.ts";
import { startDockerd } from "./docker.ts";
import { startFakeApi } from "./fake-api.ts";
import { frame, protobuf } from "./grpc.ts";
import { admit, applyPolicy } from "./network-policy.ts";
import { CONFLIST } from "./node.ts";
import { conflistWith, newId } from "./pods.ts";
import { eventually } from "./processes.ts";
import { fixture } from "./saved.ts";
import { grpc, listen } from "./servers.ts";
import { nodeOf } from "./service-shapes.ts";
import { addServices, hookServices, objectsFor } from "./services.ts";

const LEASES = "/var/lib/cni/networks/cbr0";
const CRI_SOCKET = "/run/crio/crio.sock";

const shell = (node, script) => node.must(["sh", "-ec", script]);
const after = (script) => (node) => shell(node, script);
const inWeb = (script) => (node) => node.inPod(node.web, ["sh", "-ec", script]);
const age = (node, path) => shell(node, `find ${path} -type f -exec touch -d '1 hour ago' {} +`);

/** Runs the command that a piece of advice has in quotes. */
const runQuoted = (node, { fix }) => shell(node, /"([^"]+)"[^"]*$/.exec(fix)[1]);

/** CRI-O's table as it was recorded, with one element in place of its own. */
const crioTableWith = ({ id, address }, hostPort) =>
  `${fixture("rules/crio-1.35.6-nftables.nft").replace(/elements = \{[^}]*\}/g, "")}
add element ip crio-hostports hostports { tcp . ${hostPort} comment "${crio.markOf(id)}" : ${address} . 80 }`;

/** A case beside Docker, after which its container `new` must answer on 8080. */
const withDocker = (name, cause, follow) => ({
  name,
  options: { containers: true },
  cause: async (node) => cause(node, await startDockerd(node, { version: "28" })),
  follow,
  verify: (node) => shell(node, "docker start new").then(() => node.untilAnswers(8080, "new")),
});

async function remove(node, pod) {
  await node.cni("DEL", pod, pod.conflist && { conflist: pod.conflist });
  await node.kill(pod);
  node
    .list("/var/lib/cni/results")
    .filter((name) => name.includes(pod.id))
    .map((name) => node.remove(`/var/lib/cni/results/${name}`));
}

/** The new pod gets another address. */
export async function recreateWeb(node) {
  await remove(node, node.web);
  node.web = await node.startPod("web", { ports: node.web.ports });
}

/** A DEL without the namespace frees the address, and the old link goes on answering for it. */
export async function leakTwinOfWeb(node) {
  const old = node.web;
  await node.stopProcess(old);
  await node.cni("DEL", old, { netns: "" });
  node.web = await node.startPod("web", { ports: old.ports, ip: old.address });
  const { mac } = old.result.interfaces.at(-1);
  await shell(
    node,
    `sysctl -qw net.ipv4.neigh.cni0.base_reachable_time_ms=900000; ip neighbour replace ${old.address} dev cni0 lladdr ${mac} nud reachable`,
  );
  return old;
}

async function withServices(node, podCidr) {
  const api = await startFakeApi(node, { node: nodeOf("test-node", [podCidr]), ...objectsFor(2, 4) });
  await addServices(node, 2, 4).then(() => hookServices(node));
  await shell(node, "iptables -t mangle -N KUBE-PROXY-CANARY; iptables-save -t nat >/run/synced");
  node.flags = [`--kubeconfig=${api.kubeconfig}`];
}

const DOCKER = "iptables -N DOCKER-USER; iptables -A FORWARD -j DOCKER-USER; iptables -P FORWARD DROP";
const VLAN = "ip link set uplink down; ip link set uplink name eth0.100 up";
const NFT_WALL = "nft 'table inet wall { chain pass { type filter hook forward priority 0; policy drop; }; }'";
const sampleNetwork = conflistWith({ name: "crio", subnet: "10.85.0.0/24", bridge: { bridge: "crio0" } });

/** `isDead` says that port 80 does not answer until the fix has run. `lasts` says that the fix must outlive the pod. */
export const FAULTS = {
  shadowed: [
    withDocker("saved rules of Docker's were loaded again", async (_, { run, leak }) => {
      await run("old", ["8080:80"]);
      await leak("old", () => run("other", []));
      await run("new", ["8080:80"]);
    }),

    {
      name: "a dead pod's rule is first",
      isDead: true,
      async cause(node) {
        await node.kill(node.web);
        node.cache(await node.startPod("web", { ports: [80], recorded: false }));
      },
    },
  ],
  intercepted: [
    {
      name: "another DNAT is first",
      isDead: true,
      cause: after("iptables -t nat -I PREROUTING -p tcp --dport 80 -j DNAT --to 10.42.0.99"),
      follow: after("iptables -t nat -D PREROUTING 1"),
    },
  ],
  blocked: [
    ...Object.entries({
      "forwarding is off": "sysctl -qw net.ipv4.ip_forward=0",
      "forwarding is off on two links": "sysctl -qw net.ipv4.conf.uplink.forwarding=0 net.ipv4.conf.cni0.forwarding=0",
      "forwarding is off on a VLAN": `${VLAN}; echo 0 >/proc/sys/net/ipv4/conf/eth0.100/forwarding`,
      "Docker has set the policy": DOCKER,
      "a legacy table has the policy": "iptables-legacy -P FORWARD DROP",
      "an nftables chain has the policy": NFT_WALL,
      "ufw is on": "ufw --force enable",
      "four things are wrong at once": `${DOCKER}; ${NFT_WALL}; sysctl -qw net.ipv4.ip_forward=0; ip neighbour replace 10.42.0.2 dev cni0 lladdr 02:00:00:00:00:63`,
      "the gateway is gone": "ip address delete 10.42.0.1/20 dev cni0",
    }).map(([name, script]) => ({ name, isDead: true, lasts: true, cause: after(script) })),
    {
      name: "IPv6 forwarding is off",
      options: { dualStack: true },
      host: "2001:db8::1",
      isDead: true,
      cause: after("sysctl -qw net.ipv6.conf.all.forwarding=0"),
    },
    { name: "a leaked namespace answers ARP", isDead: true, cause: leakTwinOfWeb },
    { name: "the pod has no route", isDead: true, cause: inWeb("ip route delete default"), follow: recreateWeb },
    {
      name: "a NetworkPolicy admits only pods",
      isDead: true,
      cause: (node) => applyPolicy(node, node.web, ["10.42.0.9", "10.42.77.3"]),
      follow: (node) => admit(node, "192.0.2.0/24"),
    },
  ],
  missing: [
    withDocker(
      "Docker's chain was deleted",
      async (node, { run }) => {
        await run("new", ["8080:80"]);
        await shell(node, "iptables-save -t nat | grep -v DOCKER | iptables-restore");
      },
      runQuoted,
    ),
    { name: "the table is flushed", isDead: true, cause: after("iptables -t nat -F") },
  ],
  "no-portmap": [
    {
      name: "the chain has only a bridge",
      isDead: true,
      async cause(node) {
        const whole = node.conflist;
        await remove(node, node.web);
        node.setConflist({ ...whole, plugins: whole.plugins.slice(0, 1) });
        node.web = await node.startPod("web", { ports: [80] });
        node.cache(node.web);
        return whole;
      },
      async follow(node, _, whole) {
        node.setConflist(whole);
        await recreateWeb(node);
      },
    },
  ],
  "conntrack-full": [
    {
      // The limit belongs to the whole machine, so a file stands in for it.
      name: "the table is at its limit",
      cause: after(
        `cd /proc/sys/net/netfilter; for name in max count; do echo 1000 >/run/$name; mount --bind /run/$name nf_conntrack_$name; done`,
      ),
    },
  ],
  "service-drift": [
    {
      name: "an endpoint's rule is gone",
      async cause(node) {
        await withServices(node, "10.42.0.0/20");
        await shell(node, "iptables -t nat -F KUBE-SEP-1");
        // What kube-proxy does once its canary is gone. test/cluster has the real one.
        node.start([
          "sh",
          "-c",
          "while iptables -t mangle -S KUBE-PROXY-CANARY; do sleep .1; done; iptables-restore </run/synced",
        ]);
      },
    },
  ],
  "pinned-flow": [
    {
      name: "a flow leads to a free address",
      cause: after("conntrack -I -p udp -t 300 -s 192.0.2.2 -d 192.0.2.1 --sport 1 --dport 53 --dst-nat 10.42.0.77:53"),
    },
  ],
  "takes-egress": [
    {
      name: "the shared jump matches every address",
      cause: after("iptables -t nat -R PREROUTING 1 -j CNI-HOSTPORT-DNAT"),
      follow: after("iptables -t nat -R PREROUTING 1 -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT"),
    },
    {
      name: "an older portmap has written nftables",
      options: { suite: "sid", portmap: { backend: "nftables" } },
      cause: after("nft 'flush chain ip cni_hostport prerouting; add rule ip cni_hostport prerouting jump hostports'"),
      follow: recreateWeb,
    },
  ],
  "bridge-nf-off": [
    {
      name: "the sysctl is off",
      async cause(node) {
        await node.startPod("app", { idle: true });
        // A module is loaded for the whole machine, and this one is there already.
        node.shim("modprobe", "true");
        await shell(
          node,
          `sysctl -qw net.bridge.bridge-nf-call-iptables=0; for chain in SERVICES SVC-A SEP-A; do iptables -t nat -N KUBE-$chain; done
           iptables -t nat -I PREROUTING -j KUBE-SERVICES; iptables -t nat -I OUTPUT -j KUBE-SERVICES
           iptables -t nat -A KUBE-SERVICES -d 10.43.0.10 -p tcp -m comment --comment "default/svc cluster IP" --dport 80 -j KUBE-SVC-A
           iptables -t nat -A KUBE-SVC-A -j KUBE-SEP-A; iptables -t nat -A KUBE-SEP-A -p tcp -j DNAT --to ${node.web.address}:80`,
        );
      },
    },
  ],
  "masquerades-all": [
    { name: "the rule has lost its mark", cause: after("iptables -t nat -R CNI-HOSTPORT-MASQ 1 -j MASQUERADE") },
  ],
  "range-full": [
    {
      name: "empty files fill the range",
      options: { subnet: "10.42.0.0/29" },
      async cause(node) {
        for (const last of [3, 4, 5, 6]) node.write(`${LEASES}/10.42.0.${last}`, "");
        await age(node, LEASES);
      },
    },
  ],
  "blocks-start": [
    {
      name: "a dead pod's element in CRI-O's map has the port of a pod that tries to start",
      options: { ledger: { mode: "report" } },
      async cause(node) {
        const dead = await node.deadPod("dead");
        await node.must(["sh", "-c", "cat | nft -f -"], { input: crioTableWith(dead, 81) });
        await remove(node, await node.startPod("next", { idle: true }));
      },
    },
  ],
  "incompatible-table": [
    {
      name: "nft has added a rule",
      cause: after("nft add rule ip nat POSTROUTING ip saddr 203.0.113.1 masquerade"),
      follow: runQuoted,
    },
  ],
  "leaked-port-holder": [
    withDocker("docker-proxy has outlived its daemon", async (_, { run, leaveProxies }) => {
      await run("old", ["8080:80"]);
      await leaveProxies("old");
      await run("new", ["8080:80"]).catch(String);
    }),

    {
      name: "nerdctl's sleep has outlived its container",
      async cause(node) {
        const file = `/run/nerdctl/default/${newId()}/port-reserver.pid`;
        node.write(file, "");
        node.start([
          "systemd-socket-activate",
          "--listen=81",
          "sh",
          "-c",
          `printf $$ >${file}; touch -d -1min ${file}; exec sleep infinity`,
        ]);
        await eventually("the holder runs", async () => {
          await node.run(["busybox", "nc", "-w1", "::1", "81", "-e", "true"]);
          return node.read(file);
        });
      },
    },
  ],
  "duplicate-address": [
    { name: "a leaked namespace has the address", isDead: true, cause: leakTwinOfWeb },
    {
      name: "the leases were lost",
      async cause(node) {
        node.remove(LEASES);
        return node.startPod("second", { idle: true });
      },
      async follow(node, _, second) {
        await remove(node, second);
        await recreateWeb(node);
      },
    },
  ],
  "bypassed-cni": [
    {
      name: "a sandbox got no ADD",
      async cause(node) {
        const runtime = { hasStray: true };
        const status = { 1: { 5: { 1: "172.17.0.2" }, 6: { 1: { 2: { 1: 0 } } } } };
        const listed = () => ({ 1: { 1: runtime.hasStray ? "stray" : node.web.id } });
        await listen(
          node,
          CRI_SOCKET,
          grpc((url) => ({ body: frame(protobuf(url.endsWith("Status") ? status : listed())) })),
        );
        return runtime;
      },
      follow: (_node, _finding, runtime) => Object.assign(runtime, { hasStray: false }),
    },
  ],
  "wrong-network": [
    {
      name: "a pod is on a sample network",
      async cause(node) {
        node.write("/etc/cni/net.d/100-crio-bridge.conflist", JSON.stringify(sampleNetwork));
        return { ...(await node.startPod("early", { conflist: sampleNetwork, idle: true })), conflist: sampleNetwork };
      },
      follow: (node, _, early) => remove(node, early),
    },
  ],
  "cidr-drift": [
    {
      name: "the bridge has an old address",
      cause: after("ip address add 10.9.0.1/24 dev cni0"),
      async follow(node, finding) {
        await remove(node, node.web);
        await runQuoted(node, finding);
        await node.startPod("web", { ports: [80] });
      },
    },
  ],
  "proxy-cidr-drift": [
    {
      name: "kube-proxy has an old range",
      async cause(node) {
        await withServices(node, "10.42.0.0/20");
        await shell(node, "sed s,10.42.0.0/16,10.9.0.0/16, /run/synced | iptables-restore");
      },
      follow: after("iptables-restore </run/synced"),
    },
  ],
  conflict: [
    {
      name: "a second pod has the port",
      cause: (node) => node.startPod("late", { ports: [80], idle: true }),
      follow: (node, _, late) => remove(node, late),
    },
  ],
  stale: [{ name: "a pod died without its DEL", cause: (node) => node.deadPod("dead", { ports: [81] }) }],
  "split-backend": [
    {
      name: "the iptables mode has changed",
      options: { iptables: "legacy" },
      async cause(node) {
        await shell(
          node,
          "for base in iptables ip6tables; do for name in '' -save -restore; do ln -sf /usr/sbin/xtables-nft-multi /etc/alternatives/$base$name; done; done",
        );
        await node.startPod("new", { ports: [81], idle: true });
      },
      async follow(node, finding) {
        await recreateWeb(node);
        await runQuoted(node, finding);
      },
    },
  ],
  "bad-config": [
    {
      name: "the conflist is not JSON",
      cause: (node) => node.write(CONFLIST, "{,}"),
      follow: (node) => node.setConflist(node.conflist),
    },
    {
      name: "the entry is doubled",
      cause: (node) =>
        node.setConflist({ ...node.conflist, plugins: [0, 1, 2, 2].map((at) => node.conflist.plugins[at]) }),
    },
  ],
  misordered: [
    {
      name: "the entry is before portmap",
      cause: (node) =>
        node.setConflist({ ...node.conflist, plugins: [0, 2, 1].map((at) => node.conflist.plugins[at]) }),
    },
  ],
  "not-in-chain": [
    { name: "the conflist was overwritten", cause: (node) => node.setConflist(conflistWith({ installed: false })) },
  ],
  lapsed: [
    {
      name: "the DaemonSet's pod is gone",
      cause: (node) => node.setConflist(conflistWith({ ledger: { requireWatch: true } })),
      follow: runQuoted,
    },
  ],
  "tool-missing": [{ name: "the plugin's binary is gone", cause: (node) => node.remove("/opt/cni/bin/ledger") }],
  "bad-cache": [
    {
      name: "a result file is empty",
      async cause(node) {
        node.write(`/var/lib/cni/results/cbr0-${newId()}-eth0`, "");
        await age(node, "/var/lib/cni/results");
      },
    },
  ],
  "runtime-unreachable": [
    {
      name: "the runtime has left its socket",
      cause: (node) => node.write(CRI_SOCKET, ""),
      async follow(node) {
        node.remove(CRI_SOCKET);
        await listen(
          node,
          CRI_SOCKET,
          grpc(() => ({ body: frame(protobuf({ 1: { 1: node.web.id } })) })),
        );
      },
    },
  ],
  "leaked-namespace": [
    {
      name: "the runtime has forgotten a sandbox",
      async cause(node) {
        const listed = [node.web, await node.leakedPod("leaked", { ports: [81] })];
        await listen(
          node,
          CRI_SOCKET,
          grpc(() => ({ body: frame(protobuf({ 1: listed.map(({ id }) => ({ 1: id })) })) })),
        );
        await shell(node, "ledger gc");
        listed.pop();
      },
    },
  ],
  "leaked-lease": [{ name: "a pod without ports died", cause: (node) => node.deadPod("dead") }],
  unsure: [
    withDocker(
      "a saved rule of Docker's leads to another container",
      async (_, { run, leak }) => {
        await run("old", ["7070:80"]);
        await leak("old", () => run("new", ["8080:80"]));
      },
      runQuoted,
    ),

    {
      name: "a namespace has no process",
      cause: (node) => node.leakedPod("leaked", { ports: [81] }),
      follow: runQuoted,
    },
  ],
  held: [
    {
      name: "a dead pod's removal was undone",
      async cause(node) {
        const dead = await node.deadPod("dead", { ports: [81] });
        await shell(node, `ledger gc; ledger undo ${dead.id}`);
      },
    },
    {
      name: "a live pod's rules were forced away",
      isDead: true,
      cause: (node) => shell(node, `ledger gc --force --id ${node.web.id} || true`),
    },
  ],
};
