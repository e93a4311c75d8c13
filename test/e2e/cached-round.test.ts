// `watch` reports its last round again while nothing has changed. It must notice each fault all the same.
//
// A full round also comes 10 s after each change, and would hide a change that the cache has missed. So each fault has a
// watch of its own, and must show within a number of rounds.

import { createServer } from "node:http";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { programOf } from "../../build/toolchain.ts";
import { sleep } from "../../src/host/clock.ts";
import { useMacvlanNode, useNode } from "../support/fixture.ts";
import { ROOT } from "../support/paths.ts";
import { conflistWith, newId } from "../support/pods.ts";
import { eventually } from "../support/processes.ts";
import { addServices, hookServices, kubeProxyRules } from "../support/services.ts";
import { afterRounds, eventsOf, fetchFrom, LISTEN, SOON, sampleOf } from "../support/watch.ts";

/** Starts a pod on port 80, then `prepare`, and then a watch. */
async function watchOn(node, { interval = "50ms", flags = [], prepare } = {}) {
  const web = await node.startPod("web", { ports: [80], idle: true });
  node.cache(web);
  await prepare?.(node, web);
  node.shim("iptables-restore", 'echo >>/run/listings; exec "$real" "$@"');
  const watch = node.start([node.binary, "watch", `--interval=${interval}`, LISTEN, ...flags]);
  await eventually("it has swept", () => node.exists("/var/lib/cni/ledger/sweeps/node.json"));

  /** Whether it has run iptables while `act` lasted. */
  async function listsDuring(act) {
    const before = node.read("/run/listings");
    await act();
    return node.read("/run/listings") !== before;
  }
  /** Repeats `act` until the rounds after it are cached. If `act` always ends the cache, they never are. */
  function untilCached(what = "a round is cached", act = async () => undefined) {
    return eventually(what, async () => !(await listsDuring(() => act().then(() => afterRounds(node, 2)))), 60);
  }
  const sample = async (series) => sampleOf(await fetchFrom(node, "/metrics"), series);
  /** The first round may have begun already, and the second has published its metrics once the third has swept. */
  const nextSample = (series) => afterRounds(node, 3).then(() => sample(series));
  return { node, web, watch, listsDuring, untilCached, sample, nextSample };
}

const shell = (script) => (node, pod) => node.must(["sh", "-ec", script.replaceAll("VETH", pod.link)]);
const findings = (code) => `ledger_findings{code="${code}"}`;

const USER_CHAIN = "iptables -N GUARD; iptables -A FORWARD -j GUARD";
const nftGuard = (rule, objects = "") =>
  `table inet guard { ${objects} chain forward { type filter hook forward priority 5; ${rule}; }; }`;
const NAMED_SET = nftGuard("tcp dport @ports drop", "set ports { type inet_service; elements = { 81 }; };");
const anonymousSet = (port) => `tcp dport { ${port}, 443 } drop`;
/** The new table gives out the same handles and the same names of anonymous sets as the old one. */
const reloadOf = (rule) => `nft 'add table inet guard; delete table inet guard; ${nftGuard(rule)}'`;

/** The finding, what causes it, and what must be there before. */
const FAULTS = {
  "a policy": ["blocked", shell("iptables -P FORWARD DROP"), shell("iptables -A FORWARD -p udp")],
  "a user chain on the path": ["blocked", shell("iptables -A GUARD -j DROP"), shell(USER_CHAIN)],
  "a named set on the path": ["blocked", shell("nft add element inet guard ports { 80 }"), shell(`nft '${NAMED_SET}'`)],
  "an anonymous set on the path": ["blocked", ...[80, 81].map((port) => shell(reloadOf(anonymousSet(port))))],
  "a sysctl": ["blocked", shell("sysctl -w net.ipv4.ip_forward=0")],
  "a route": ["blocked", shell("ip route add blackhole 10.42.0.2")],
  "a link": ["blocked", shell("ip link set VETH nomaster")],
  "a pod's processes": ["unsure", (node, pod) => node.stopProcess(pod)],
};

test.for([...Object.keys(FAULTS).map((fault) => ["nft", fault]), ["legacy", "a user chain on the path"]])(
  "in %s mode a cached round ends at a change of %s",
  async ([iptables, fault]) => {
    const [code, cause, prepare] = FAULTS[fault];
    const { node, web, untilCached, sample, nextSample } = await watchOn(await useNode({ iptables }), { prepare });
    await untilCached();
    expect(await sample(findings(code))).toBe(0);
    await cause(node, web);
    expect(await nextSample(findings(code))).toBe(1);
  },
);

test("a cached round ends when a pod without a veth loses its address", async () => {
  const node = await useMacvlanNode();
  // It has no port, so no trace looks into it.
  const pod = await node.startPod("portless", { idle: true });
  const { listsDuring, untilCached } = await watchOn(node);
  await untilCached();
  const flush = () => node.inPod(pod, ["ip", "-4", "address", "flush", "dev", "eth0"]);
  expect(await listsDuring(() => flush().then(() => afterRounds(node, 2)))).toBe(true);
});

test.for(["nft", "legacy"])(
  "in %s mode it frees a flow that began while a rule was absent between two rounds",
  async (iptables) => {
    const node = await useNode({ iptables });
    await node.startPod("dns", { ports: ["53/udp"] });
    const { watch, untilCached } = await watchOn(node);
    await untilCached();
    const sender = { sourcePort: 40_000 };
    const jump = "PREROUTING -m addrtype --dst-type LOCAL -j CNI-HOSTPORT-DNAT".split(" ");
    node.signal(watch, "SIGSTOP");
    await node.must(["iptables", "-t", "nat", "-D", ...jump]);
    await node.isSilent("53/udp", sender);
    await node.must(["iptables", "-t", "nat", "-A", ...jump]);
    expect(await node.isSilent("53/udp", sender)).toBe(true);
    node.signal(watch, "SIGCONT");
    await afterRounds(node, 3);
    expect(await node.answer("53/udp", sender)).toBe("dns");
  },
);

test("a cached round ends when the mode changes, and what was withheld is removed", async () => {
  const node = await useNode({ ledger: { mode: "report" } });
  const dead = await node.deadPod("dead", { ports: [81] });
  const { untilCached, sample, nextSample } = await watchOn(node);
  await untilCached();
  expect([await sample("ledger_removed_total"), await node.hasRules(dead)]).toEqual([0, true]);
  node.setConflist(conflistWith());
  expect([await nextSample("ledger_removed_total"), await node.hasRules(dead)]).toEqual([1, false]);
});

test.for(["nft", "legacy"])(
  "in %s mode rounds stay cached beside traffic, kube-proxy's partial syncs and a namespace without a veth",
  async (iptables) => {
    const node = await useNode({ iptables });
    await addServices(node, 3, 6);
    await hookServices(node);
    const prepare = shell(`${USER_CHAIN}; ip netns add vm
      ip -n vm link add br0 up type bridge; ip -n vm address add 198.51.100.1/24 dev br0`);
    const { untilCached, sample } = await watchOn(node, { prepare });

    const services = kubeProxyRules(3, 6).filter((line) => line.startsWith("-A KUBE-SERVICES "));
    const endpoint = (name, port) => [
      `:${name} - [0:0]`,
      `-A ${name} -p tcp -j DNAT --to-destination 10.60.0.1:${port}`,
    ];
    // By its path, since the shim would count it as the watch's.
    const sync = (lines) =>
      node.must(["/usr/sbin/iptables-restore", "--noflush", "--wait"], {
        input: ["*nat", ":KUBE-SERVICES - [0:0]", ...lines, ...services, "COMMIT\n"].join("\n"),
      });
    let port = 1024;
    await untilCached("a packet leaves the round cached", () => node.isSilent(80));
    await untilCached("a changed endpoint leaves the round cached", () => sync(endpoint("KUBE-SEP-0", port++)));
    // A legacy table is sorted by name, so this chain moves KUBE-SERVICES and each chain that it jumps to.
    let hasChain = false;
    await untilCached("a chain that comes or goes leaves the round cached", async () => {
      await sync(hasChain ? [":KUBE-SEP-NEW - [0:0]", "-X KUBE-SEP-NEW"] : endpoint("KUBE-SEP-NEW", port));
      hasChain = !hasChain;
    });
    expect([await sample("ledger_errors_total"), await sample("ledger_unchecked")]).toEqual([0, 0]);
  },
);

/** Plays a dockerd with one pause container, which has no network and gets no ADD. */
async function strandSandbox(node) {
  const sandbox = {
    Id: newId(),
    State: "running",
    Created: Date.now() / 1000,
    Labels: { "io.kubernetes.docker.type": "podsandbox" },
    HostConfig: { NetworkMode: "none" },
  };
  const server = createServer((_, response) =>
    response.setHeader("api-version", "1.41").end(JSON.stringify([sandbox])),
  );
  onTestFinished(() => void server.close());
  await new Promise((resolve) => server.listen(node.path("/run/docker.sock"), resolve));
}

test.for([
  ["bad-cache", 10, shell("for file in /var/lib/cni/results/*; do : >$file; done"), []],
  ["bypassed-cni", 2, strandSandbox, ["--grace-seconds=2"]],
])("%s appears %i s after its cause, with no further change", async ([code, seconds, cause, flags]) => {
  const { node, web, watch, nextSample } = await watchOn(await useNode(), { flags });
  const causedAt = Date.now();
  await cause(node, web);
  // The watch counts from the round that sees the cause, and the full round after that.
  await afterRounds(node, 3);
  await sleep(seconds * 1000);
  expect(await nextSample(findings(code))).toBe(1);
  const { time } = await eventually("it is logged", () => eventsOf(watch).find((event) => event.code === code));
  // A file's time lags the clock by up to a tick of the kernel.
  expect(Date.parse(time) - causedAt).toBeGreaterThan(seconds * 1000 - 100);
});

test("an ordinary stop brings on no round, and one whose rules stay does", async () => {
  const { node, watch, listsDuring } = await watchOn(await useNode(), { interval: "1h" });
  const [clean, leaky] = [await node.startPod("clean", { ports: [81] }), await node.startPod("leaky", { ports: [82] })];
  await node.cni("DEL", clean, { skip: ["bridge"] });
  await node.cni("DEL", leaky, { only: ["ledger"] });
  expect(await listsDuring(() => node.kill(clean).then(() => sleep(3000)))).toBe(false);
  await node.kill(leaky);
  await expect
    .poll(() => eventsOf(watch).map(({ event, id }) => [event, id]), SOON)
    .toContainEqual(["remove", leaky.id]);
});

/** Prints a digest for each line that it reads. As in a round, no anonymous set is among the watched names. */
const DIGESTS = `
  import { digestOfChains } from ${JSON.stringify(join(ROOT, "src/netfilter/digest.ts"))};
  const digest = digestOfChains(({ name }) => name === "watched" || name === "ports", () => false);
  for await (const _ of console) console.log(String(await digest(() => 60_000)));`;

/** `steps` are scripts that run in turn, each with whether it must change the digest. */
async function expectDigestChanges(options, setup, steps) {
  const node = await useNode(options);
  // Under Bun, because the Node that runs the tests has no FFI.
  const reader = node.start([programOf("bun"), "-e", DIGESTS], { readsLines: true });
  async function digestAfter(script) {
    await node.must(["sh", "-ec", script]);
    reader.child.stdin.write("digest\n");
    return reader.line();
  }
  let last = await digestAfter(setup);
  for (const [script, changes] of steps) {
    const digest = await digestAfter(script);
    expect.soft(digest !== last, script).toBe(changes);
    last = digest;
  }
}

test.for([
  ["nft", "iptables"],
  ["legacy", "iptables"],
  ["legacy", "ip6tables"],
])(
  "in %s mode the digest follows what %s writes into the base and the watched chains, and no more",
  ([iptables, ipt]) =>
    expectDigestChanges(
      { iptables },
      `for chain in other-1 other-2 watched; do ${ipt} -N $chain; done
    ${ipt} -A FORWARD -j watched; ${ipt} -A watched -j other-1`,
      [
        [`${ipt} -A other-1 -j DROP`, false],
        [`${ipt} -N other-0; ${ipt} -A other-0 -j DROP`, false],
        [`${ipt} -F other-0; ${ipt} -X other-0`, false],
        [`${ipt} -F watched; ${ipt} -A watched -j other-1 -c 7 700`, false],
        [`${ipt} -R watched 1 -j other-2`, true],
        [`${ipt} -R watched 1 -g other-2`, true],
        [`${ipt} -A watched -p tcp --dport 80 -j ACCEPT`, true],
        [`${ipt} -R watched 2 -p tcp --dport 81 -j ACCEPT`, true],
        [`${ipt} -R watched 2 -p tcp --dport 81 -j DROP`, true],
        [`${ipt} -D watched 1; ${ipt} -A watched -g other-2`, true],
        [`${ipt} -R FORWARD 1 -j other-1`, true],
        [`${ipt} -P FORWARD DROP`, true],
        [`${ipt} -t raw -A PREROUTING -j DROP`, true],
      ],
    ),
);

test("the digest follows native base chains, tables and watched sets, and no other set", () =>
  expectDigestChanges({}, `nft '${NAMED_SET}'`, [
    ["nft 'add set inet guard others { type inet_service; elements = { 80 }; }'", false],
    ["nft 'delete element inet guard ports { 81 }; add element inet guard ports { 80 }'", true],
    ["nft 'add chain inet guard other'", false],
    ["nft 'add chain inet guard other-base { type filter hook forward priority 9; policy drop; }'", true],
    ["nft 'add chain inet guard other-base { policy accept; }'", true],
    ["nft 'add table inet guard { flags dormant; }'", true],
  ]));

test("the digest follows the elements of an anonymous set, however its rule is written again", () => {
  const handle = "$(nft -a list ruleset | sed -n 's/.*drop # handle //p')";
  const replace = (port) => `nft replace rule inet guard forward handle ${handle} ${anonymousSet(port)}`;
  return expectDigestChanges({}, reloadOf(anonymousSet(81)), [
    [reloadOf(anonymousSet(82)), true],
    [`nft flush chain inet guard forward; nft add rule inet guard forward ${anonymousSet(83)}`, true],
    [replace(84), true],
    // The rule keeps its handle, and the second set gets the name that the first has freed.
    [`${replace(85)}; ${replace(86)}`, true],
  ]);
});
