// CRI-O's rules as it wrote them, with real traffic. In each dump a dead sandbox has 8080/tcp and 5353/udp at 10.88.7.4.

import { describe, expect, test } from "vitest";
import { crio } from "../../src/writers/crio/writer.ts";
import { useNode } from "../support/fixture.ts";
import { fixture } from "../support/saved.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const DUMPS = {
  iptables: {
    load: ["iptables-restore"],
    text: fixture("rules/crio-1.35.6-iptables.rules"),
    dead: "a6186eb8501a221c64fb876cdfa3b0f28338824faadb603d232e476afa356167",
    live: {
      id: "10dd6a58bb0293cb9792fe2e7e6843115f53e0a76f669e155b11307e807bbdfa",
      ip: "10.88.7.5",
      tcp: 8080,
      udp: 5353,
    },
  },
  nftables: {
    load: ["sh", "-c", "cat | nft -f -"],
    text: fixture("rules/crio-1.35.6-nftables.nft"),
    dead: "348653e02744f33269216bc66253f1c34be7c994878b37c92a7924258e123c84",
    live: {
      id: "482791ddfb541658222d868dceafec9ac3b30849bb53d1829f1797afd53aaa15",
      ip: "10.88.7.6",
      tcp: 9090,
      udp: 5454,
    },
  },
};
const DEAD_ADDRESS = "10.88.7.4";

/** As CRI-O's stock conflist, it has no portmap. */
async function useCrioNode(options) {
  const node = await useNode({ name: "crio", subnet: "10.88.7.0/24", ...options });
  node.setConflist({ ...node.conflist, plugins: node.conflist.plugins.filter(({ type }) => type !== "portmap") });
  node.write("/run/crio/version", "");
  /** What CRI-O writes once a sandbox is made. */
  node.publish = ({ id }, ...ports) => {
    const mappings = ports.map(([HostPort, ContainerPort, Protocol]) => ({
      HostPort,
      ContainerPort,
      Protocol,
      HostIP: "",
    }));
    const annotations = { "io.kubernetes.cri-o.PortMappings": JSON.stringify(mappings) };
    node.write(
      `/run/containers/storage/overlay-containers/${id}/userdata/config.json`,
      JSON.stringify({ annotations }),
    );
  };
  node.allRules = () =>
    node.must(["sh", "-c", "iptables-save | grep -v '^#'; nft list table ip crio-hostports || true"]);
  node.leadsTo = async (address) => (await node.allRules()).split(address).length > 1;
  return node;
}

/** `old` is there and has no process, as a sandbox that CRI-O has lost. */
async function withDump(manager, options = {}) {
  const { load, text, dead, live } = DUMPS[manager];
  const node = await useCrioNode(options);
  const { recorded } = options;
  const old = await node.leakedPod("old", { id: dead, ip: DEAD_ADDRESS, recorded });
  const web = await node.startPod("web", { id: live.id, ip: live.ip, recorded });
  node.publish(web, [live.tcp, 80, "TCP"], [live.udp, 53, "UDP"]);
  await node.must(load, { input: text });
  const servesWeb = async () =>
    expect([await node.answer(live.tcp), await node.answer(`${live.udp}/udp`)]).toEqual(["web", "web"]);
  return { node, old, web, servesWeb };
}

const addElement = (node, { id, address }, hostPort, port = 80) =>
  node.run([
    "nft",
    `add element ip crio-hostports hostports { tcp . ${hostPort} comment "${crio.markOf(id)}" : ${address} . ${port} }`,
  ]);

describe.for([
  ["iptables", "nft"],
  ["iptables", "legacy"],
  ["nftables", "nft"],
])("CRI-O's %s manager, beside iptables-%s", ([manager, iptables]) => {
  test("a sandbox that may be starting keeps its rules, until the DEL that CRI-O sends at its start", async () => {
    const { node, old, servesWeb } = await withDump(manager, { iptables });
    await node.must([node.binary, "gc"]);
    await node.startPod("bystander", { idle: true });
    expect([await node.leadsTo(DEAD_ADDRESS), await node.findings()]).toEqual([true, ["unsure"]]);
    expect([await node.cni("DEL", old), await node.leadsTo(DEAD_ADDRESS)]).toEqual(["", false]);
    await servesWeb();
    expect(await node.json("doctor")).toMatchObject({ findings: [], notes: [], unchecked: [] });
  });

  test("the next ADD clears a dead sandbox's rules, and undo brings them back", async () => {
    const { node, old, servesWeb } = await withDump(manager, { iptables });
    const sorted = async () =>
      (await node.allRules())
        .split(/\s*[\n,{}]\s*/)
        .filter((line) => /hostport |comment/.test(line))
        .sort();
    const before = await sorted();
    await node.kill(old);
    expect([(await node.startPod("next", { idle: true })).complaints, await node.leadsTo(DEAD_ADDRESS)]).toEqual([
      "",
      false,
    ]);
    await node.must([node.binary, "undo", old.id]);
    expect(await sorted()).toEqual(before);
    await servesWeb();
  });
});

test.for(["iptables", "nftables"])(
  "gc clears the %s rules of a sandbox of which nothing else is left",
  async (manager) => {
    const { node, old, servesWeb } = await withDump(manager, { recorded: false });
    await node.cni("DEL", old, { skip: ["ledger"] });
    await node.kill(old);
    expect((await node.ledger("gc")).stdout).toContain(`To take it back: ledger undo ${DEAD_ADDRESS}`);
    expect(await node.leadsTo(DEAD_ADDRESS)).toBe(false);
    await node.must([node.binary, "undo", DEAD_ADDRESS]);
    await node.must([node.binary, "gc"]);
    expect([await node.leadsTo(DEAD_ADDRESS), await node.findings()]).toEqual([true, ["held"]]);
    await servesWeb();
  },
);

test.for([
  ["iptables", "iptables -t nat -F KUBE-HOSTPORTS", "delete the pod"],
  ["iptables", "iptables -t nat -F PREROUTING", "start any pod"],
  ["nftables", "nft flush map ip crio-hostports hostports", "delete the pod"],
  ["nftables", "nft flush chain ip crio-hostports hostports", "start any pod"],
])("a live pod's %s rules are missing after `%s`", async ([manager, script, fix]) => {
  const { node, old, web } = await withDump(manager);
  await node.cni("DEL", old);
  await node.must(script.split(" "));
  expect([await node.isSilent(DUMPS[manager].live.tcp), (await node.json("doctor")).findings]).toMatchObject([
    true,
    [{ code: "missing", id: web.id, fix: expect.stringContaining(fix) }],
  ]);
});

describe("an element with a dead pod's mark", () => {
  /** The heir has the dead pod's address, and its add of 8080 has changed nothing. Its ADD did not reach ledger. */
  async function withHeir(isKnown) {
    const { node, old } = await withDump("nftables");
    await node.kill(old);
    node.remove(node.leaseOf(old));
    const heir = await node.startPod("heir", { ip: DEAD_ADDRESS, recorded: false });
    expect((await addElement(node, heir, 8080)).status).toBe(0);
    if (isKnown) node.publish(heir, [8080, 80, "TCP"]);
    return { node, old, heir };
  }

  test.for([
    ["its ports are known", true, null],
    ["nothing is known of it", false, "heir"],
  ])("stays for its successor, of which %s", async ([, isKnown, onOtherPort]) => {
    const { node, old } = await withHeir(isKnown);
    if (!isKnown) node.remove(node.leaseOf(old));
    await node.cni("DEL", old, { only: ["ledger"], netns: "" });
    await node.must([node.binary, "gc"]);
    const answers = [await node.answer(8080), await node.answer("5353/udp", { timeout: onOtherPort ? 8000 : 300 })];
    expect(answers).toEqual(["heir", onOtherPort]);
  });

  test("goes with that successor's DEL", async () => {
    const { node, heir } = await withHeir(true);
    await node.cni("DEL", heir);
    expect(await node.leadsTo(DEAD_ADDRESS)).toBe(false);
  });

  test("goes in the ADD of a successor at its address, whose own add would fail on another container port", async () => {
    const { node, old } = await withDump("nftables");
    await node.kill(old);
    node.remove(node.leaseOf(old));
    const heir = await node.startPod("heir", { ip: DEAD_ADDRESS });
    expect((await addElement(node, heir, 8080, 81)).status).toBe(0);
  });

  test("stays if its key has another value by the time of the removal", async () => {
    const { node, old, web } = await withDump("nftables");
    await node.kill(old);
    const swap = `delete element ip crio-hostports hostports { tcp . 8080 }; add element ip crio-hostports hostports { tcp . 8080 comment "${crio.markOf(web.id)}" : ${web.address} . 80 }`;
    node.remove(`/run/containers/storage/overlay-containers/${web.id}`);
    node.shim(
      "nft",
      `[[ $* == *"-f -" && ! -e /run/swapped ]] && { touch /run/swapped; $real '${swap}'; }; exec $real "$@"`,
    );
    await node.must([node.binary, "gc"]);
    expect([node.exists("/run/swapped"), await node.answer(8080), await node.leadsTo(DEAD_ADDRESS)]).toEqual([
      true,
      "web",
      false,
    ]);
  });
});

test("where both managers have one port, explain does not guess", async () => {
  const { node } = await withDump("iptables");
  await node.must(DUMPS.nftables.load, { input: DUMPS.nftables.text });
  const { paths, ports } = await node.json("explain", "8080");
  expect(paths.filter(({ answer }) => answer === "reaches")).toEqual([]);
  expect(ports.map(({ backend, rules }) => [backend, rules.map(({ wins }) => wins)])).toEqual([
    ["iptables-nft", [null, false]],
    ["nftables", [null]],
  ]);
});

test("dual-stack elements with a hostIP are followed to their pods", async () => {
  const node = await useCrioNode();
  const [bridge, ledger] = node.conflist.plugins;
  const ipam = {
    ...bridge.ipam,
    ranges: [[{ subnet: "10.85.0.0/16" }], [{ subnet: "1100:200::/24" }]],
    routes: [{ dst: "0.0.0.0/0" }, { dst: "::/0" }],
  };
  node.setConflist({ ...node.conflist, plugins: [{ ...bridge, ipam }, ledger] });
  await node.startPod("web");
  const other = await node.startPod("other");
  await node.must(DUMPS.nftables.load, { input: fixture("rules/crio-1.35.6-nftables-dual-hostip-live.nft") });
  await node.kill(other);
  await node.must([node.binary, "gc"]);
  expect([await node.answer(7000), await node.answer(8080, { host: NODE_ADDRESS.ipv6 })]).toEqual(["web", "web"]);
  expect(await node.must(["nft", "list", "ruleset"])).not.toMatch(/10\.85\.0\.3|1100:200::3/);
  expect((await node.json("explain", "7000")).paths.map(({ answer }) => answer)).toEqual(["reaches"]);
});

test("kubenet's rules look like CRI-O's, and stay", async () => {
  const node = await useCrioNode();
  await node.must(["iptables-restore"], { input: DUMPS.iptables.text.replace(/^.*CRIO-.*\n/gm, "") });
  const before = await node.allRules();
  await node.must([node.binary, "gc"]);
  expect([await node.allRules(), await node.findings()]).toEqual([before, ["unsure", "unsure"]]);
});

test.for([
  ["nftables", ["blocks-start", "stale"]],
  ["iptables", ["stale"]],
])("a leak in %s raises no alert, until it keeps a pod from starting", async ([manager, afterFailedStart]) => {
  const { node, old } = await withDump(manager, { ledger: { mode: "report" } });
  const leaks = async () => (await node.findings()).filter((code) => code === "stale" || code === "blocks-start");
  await node.kill(old);
  expect(await leaks()).toEqual(["stale"]);
  // CRI-O gives the sandbox up when it cannot add its element.
  await node.cni("DEL", await node.startPod("next", { idle: true }));
  expect(await leaks()).toEqual(afterFailedStart);
});
