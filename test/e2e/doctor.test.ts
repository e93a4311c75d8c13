import { describe, expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { CONFLIST, DATA_DIR } from "../support/node.ts";
import { chainOf, conflistWith } from "../support/pods.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const PORTS = [80, "53/udp"];
const nat = (node, ...args) => node.must(["iptables", "-t", "nat", ...args]);

async function healthyNode(options) {
  const node = await useNode({ dualStack: true, ...options });
  const web = await node.startPod("web", { ports: PORTS });
  expect(await node.ledger("doctor")).toMatchObject({ status: 0, stdout: expect.stringContaining("No findings") });
  return { node, web };
}

const flannel = {
  cniVersion: "1.0.0",
  name: "cbr0",
  plugins: [{ type: "flannel" }, ...conflistWith().plugins.slice(1)],
};

// `held`, `split-backend`, `bypassed-cni` and a frozen runtime are tested beside what causes them.
test.each([
  ["stale leaked-lease", "a pod died without its DEL", (node) => node.deadPod("dead", { ports: [81] })],
  ["leaked-lease", "a pod without ports died without its DEL", (node) => node.deadPod("dead")],
  ["conflict conflict", "a second pod took the port", (node) => node.startPod("late", { ports: [80], idle: true })],
  [
    "unsure",
    "a namespace has rules but no process",
    async (node) => node.cni("ADD", await node.sandbox("idle", { ports: [81] })),
  ],
  [
    "shadowed shadowed stale leaked-lease",
    "a dead pod's rule stands ahead of a live one's",
    async (node, web) => {
      await node.startPod("new", { ports: [80], idle: true });
      await node.kill(web);
    },
  ],
  [
    "cidr-drift cidr-drift",
    "host-local's range changed",
    (node) => node.setConflist(conflistWith({ dualStack: true, subnet: "10.43.0.0/24" })),
  ],
  [
    "cidr-drift",
    "the bridge kept an old address",
    (node) => node.must(["ip", "address", "add", "10.9.0.1/24", "dev", "cni0"]),
  ],
  [
    "not-in-chain",
    "the conflist was overwritten",
    (node) => node.setConflist(conflistWith({ dualStack: true, installed: false })),
  ],
  [
    "misordered",
    "ledger stands before portmap",
    (node) => node.setConflist({ ...node.conflist, plugins: [0, 2, 1].map((at) => node.conflist.plugins[at]) }),
  ],
  [
    "bad-config",
    "a key is misspelt",
    (node) => node.setConflist(conflistWith({ dualStack: true, ledger: { graceSecond: 5 } })),
  ],
  [
    "bad-config",
    "a capability is misspelt",
    (node) => node.setConflist(conflistWith({ dualStack: true, ledger: { capabilities: { portMapping: true } } })),
  ],
  [
    "bad-config",
    "a value is wrong",
    (node) => node.setConflist(conflistWith({ dualStack: true, ledger: { mode: "off" } })),
  ],
  ["bad-config", "the conflist is not JSON", (node) => node.write(CONFLIST, "{,}")],
  ["tool-missing", "the IPAM plugin is gone", (node) => node.remove("/opt/cni/bin/host-local")],
  [
    "cidr-drift",
    "the range was widened under the bridge",
    (node) => node.setConflist(conflistWith({ dualStack: true, subnet: "10.42.0.0/16" })),
  ],
  ["tool-missing", "the plugin's binary is gone", (node) => node.remove("/opt/cni/bin/ledger")],
  ["runtime-unreachable", "a runtime left a dead socket", (node) => node.write("/run/cri-dockerd.sock", "")],
])("doctor finds %s after %s", async (codes, _, fault) => {
  const { node, web } = await healthyNode();
  await fault(node, web);
  const state = async () => [await node.rules(), await node.must(["find", DATA_DIR, "-printf", "%p %T@ %s\\n"])];
  const before = await state();

  const { status, stdout } = await node.ledger("doctor", "--json");
  const { findings } = JSON.parse(stdout);
  expect([status, findings.map(({ code }) => code).join(" ")]).toEqual([1, codes]);
  for (const finding of findings)
    expect(finding).toMatchObject({
      fix: expect.stringMatching(/./),
      evidence: expect.arrayContaining([expect.any(String)]),
    });
  expect(await state()).toEqual(before);
});

test("doctor finds cidr-drift against flannel's subnet file, and says so when that cannot be read", async () => {
  const node = await useNode();
  await node.startPod("web", { ports: PORTS });
  node.setConflist(flannel);
  node.write("/opt/cni/bin/flannel", "");
  node.write("/run/flannel/subnet.env", "");
  expect(await node.ledger("doctor")).toMatchObject({
    status: 1,
    stdout: expect.stringContaining("unchecked: cidr-drift of cbr0"),
  });
  node.write("/run/flannel/subnet.env", "FLANNEL_NETWORK=10.42.0.0/16\nFLANNEL_SUBNET=10.42.0.1/20\n");
  expect(await node.findings()).toEqual([]);
  node.write("/run/flannel/subnet.env", "FLANNEL_NETWORK=10.42.0.0/16\nFLANNEL_SUBNET=10.42.7.1/24\n");
  expect((await node.ledger("doctor")).stdout).toMatch(
    /cidr-drift: a live pod's address 10.42.0.2.*default\/web.*cidr-drift: the bridge cni0/s,
  );
});

test("doctor finds cidr-drift under Canal, whose host-local uses the pod CIDR", async () => {
  const node = await useNode();
  await node.startPod("web", { idle: true });
  node.write("/opt/cni/bin/calico", "");
  node.setConflist(conflistWith({ bridge: { type: "calico", ipam: { type: "host-local", subnet: "usePodCidr" } } }));
  expect(await node.findings()).toEqual([]);
  node.write("/run/flannel/subnet.env", "FLANNEL_SUBNET=10.42.16.1/24\n");
  expect(await node.findings()).toEqual(["cidr-drift"]);
});

test("a file that is not valid and not in use is a note", async () => {
  const { node } = await healthyNode();
  node.write("/etc/cni/net.d/200-loopback.conf", '{"cniVersion": "0.3.1", "type": "loopback"}');
  expect(await node.ledger("doctor")).toMatchObject({
    status: 0,
    stdout: expect.stringContaining("note: /etc/cni/net.d/200-loopback.conf"),
  });
});

test("a check that could not run never counts as healthy", async () => {
  const { node } = await healthyNode();
  const elsewhere = await node.run(["unshare", "--net", node.binary, "doctor"]);
  expect(elsewhere).toMatchObject({ status: 1, stdout: expect.stringContaining("another network namespace") });
  node.shim("iptables-save", "exit 4");
  expect(await node.json("doctor")).toMatchObject({
    findings: [],
    unchecked: [expect.stringContaining("cannot read iptables-nft ipv4")],
  });
  expect((await node.ledger("doctor")).status).toBe(1);
});

const flushAll = async (node) => {
  for (const program of ["iptables", "ip6tables"])
    for (const verb of ["-F", "-X"]) await node.must([program, "-t", "nat", verb]);
};
const sorted = (rules) => rules.split("\n").sort();

describe("missing rules are found, and repair brings them back", () => {
  test.each([
    ["the whole nat table", "80/tcp -> 10.42.0.2:80", flushAll],
    ["one jump", "53/udp -> 10.42.0.2:53", (node) => nat(node, "-D", "CNI-HOSTPORT-DNAT", "2")],
    [
      "one IPv6 rule",
      "gone: 80/tcp -> [fd00:42::2]:80",
      (node, web) => node.must(["ip6tables", "-t", "nat", "-D", chainOf(web), "2"]),
    ],
    ["the way into the shared chain", "PREROUTING does not jump", (node) => nat(node, "-F", "PREROUTING")],
    ["the shared masquerade", "CNI-HOSTPORT-MASQ is empty", (node) => nat(node, "-F", "CNI-HOSTPORT-MASQ")],
  ])("%s", async (_, words, fault) => {
    const { node, web } = await healthyNode({
      portmap: { markMasqBit: 5, conditionsV4: ["!", "-s", "198.51.100.0/24"] },
    });
    const healthy = await node.rules();
    await fault(node, web);
    const broken = await node.rules();
    expect((await node.json("doctor")).findings).toMatchObject([
      { code: "missing", id: web.id, message: expect.stringContaining(words) },
    ]);
    await node.isSilent("53/udp", { sourcePort: 40_000 });
    expect((await node.ledger("repair", "--dry-run")).stdout).toContain("Would repair default/web");
    expect(await node.rules()).toBe(broken);

    for (const words of ["Repaired default/web", "nothing to repair"]) {
      expect(await node.ledger("repair")).toMatchObject({ status: 0, stdout: expect.stringContaining(words) });
    }
    expect([sorted(await node.rules()), await node.findings()]).toEqual([sorted(healthy), []]);
    const answers = [
      node.answer(80),
      node.answer(80, { host: NODE_ADDRESS.ipv6 }),
      node.answer("53/udp", { sourcePort: 40_000 }),
    ];
    expect(await Promise.all(answers)).toEqual(["web", "web", "web"]);
  });

  test("but never a dead, an unsure or a departing pod's", async () => {
    const { node, web } = await healthyNode();
    const healthy = await node.rules();
    const idle = await node.startPod("idle", { ports: [82], idle: true });
    const leaving = await node.startPod("leaving", { ports: [83], idle: true });
    await node.stopProcess(idle);
    await node.cni("DEL", leaving, { only: ["ledger"] });
    await node.deadPod("dead", { ports: [81] });
    await flushAll(node);
    expect((await node.json("repair")).repaired.map(({ id }) => id)).toEqual([web.id]);
    expect(sorted(await node.rules())).toEqual(sorted(healthy));
  });

  test("in the iptables mode that the pod's ADD used", async () => {
    const node = await useNode({ iptables: "legacy" });
    await node.startPod("web", { ports: PORTS });
    await flushAll(node);
    await node.must(["ln", "-sf", "/usr/sbin/xtables-nft-multi", "/etc/alternatives/iptables"]);
    await node.must([node.binary, "repair"]);
    expect([await node.answer(80), await node.must(["nft", "list", "tables"])]).toEqual(["web", ""]);
  });

  test("and it says so when portmap cannot", async () => {
    const { node } = await healthyNode();
    await flushAll(node);
    node.setConflist(conflistWith({ name: "renamed" }));
    expect(await node.ledger("repair")).toMatchObject({
      status: 1,
      stderr: expect.stringContaining("settings for the network cbr0"),
    });
  });
});
