// One row for each rule of "The live pod goes first" in docs/design/verdicts.md: the pods in their order, and the order after a sweep.
import { expect, test } from "vitest";
import { dnatChainName } from "../../../src/cni/rule-names.ts";
import { emptyNetns } from "../../../src/netns/netns.ts";
import { idKey } from "../../../src/store/record.ts";
import { planReorders } from "../../../src/verdict/reorder.ts";
import { reorderCommands } from "../../../src/writers/iptables-commands.ts";
import { GRAMMAR } from "../../../src/writers/portmap/iptables.ts";
import { NOW, surveyOf, tableFrom } from "../../support/evidence.ts";

/** A pod is written as `name ports [hostIP]`. It is live if its name starts with "live", and else has no process. */
function nodeOf(pods, { startedAt = {}, extra = [], detached }) {
  const parts = pods.map((pod, index) => {
    const [id, ports, hostIP] = pod.split(" ");
    const chain = dnatChainName("cbr0", id);
    const address = `10.42.0.${index + 2}`;
    const link = { name: `veth-${id}`, index: index + 2, kind: "veth", peerNetnsId: index };
    const comment = String.raw`-m comment --comment "dnat name: \"cbr0\" id: \"${id}\""`;
    const host = hostIP ? `-d ${hostIP}/32 ` : "";
    return {
      lines: [
        `-N ${chain}`,
        `-A CNI-HOSTPORT-DNAT -p tcp ${comment} -m multiport --dports ${ports} -j ${chain}`,
        ...ports
          .split(",")
          .map((port) => `-A ${chain} ${host}-p tcp -m tcp --dport ${port} -j DNAT --to-destination ${address}:80`),
      ],
      record: {
        ...NOW,
        uptime: startedAt[id] ?? 1000 + index,
        id,
        ifname: "eth0",
        network: "cbr0",
        origin: "add",
        addresses: [`${address}/24`],
        replaced: [],
        ports: [],
        netns: { inode: index + 100 },
        link,
      },
      netns: {
        ...emptyNetns(index + 100),
        pids: id.startsWith("live") ? [index + 100] : [],
        hostLinks: [link],
        addresses: [{ address }],
      },
    };
  });
  const tables = [tableFrom([...parts.flatMap(({ lines }) => lines), ...extra].join("\n"))];
  const attached = parts.filter(({ record }) => record.id !== detached);
  const sandboxes = detached ? [{ id: detached, state: "running", stateName: "ready" }] : [];
  return {
    tables,
    records: attached.map(({ record }) => record),
    namespaces: attached.map(({ netns }) => netns),
    runtimes: [{ outcome: "listed", socket: "cri", runtime: "containerd", uptime: NOW.uptime, sandboxes }],
  };
}

const held = (...ids) => ({ holds: ids.map(idKey) });

// biome-ignore format: a row to a line
const ROWS = [
  ["a live pod passes an unsure one", ["unsure 80", "live 80"], "live unsure"],
  ["and several, which keep their order", ["a 80", "b 80", "live 80"], "live a b"],
  ["a pod on another port moves nothing", ["unsure 80", "live 81"], "unsure live"],
  ["nor does one on another host address", ["unsure 80 192.0.2.1", "live 80 192.0.2.3"], "unsure live"],
  ["two live pods stay a conflict", ["live1 80", "live2 80"], "live1 live2"],
  ["and keep their order when they pass", ["unsure 80", "live1 80", "live2 80"], "live1 live2 unsure"],
  ["a live pod whose address is gone, with no record, gives way", ["live1 80", "live2 80"], "live2 live1", { detached: "live1" }],
  ["two unsure pods stay", ["a 80", "b 80"], "a b"],
  ["a held pod stays", ["unsure 80", "live 80"], "unsure live", held("unsure")],
  ["nothing moves where a held pod has the port anyway", ["held 80", "unsure 80", "live 80"], "held unsure live", held("held")],
  ["a held pod on one host address leaves the others to win", ["held 80 192.0.2.1", "unsure 80", "live 80"], "held live unsure", held("held")],
  ["a chain that somebody has added to stays", ["unsure 80", "live 80"], "unsure live", { extra: [`-A ${dnatChainName("cbr0", "unsure")} -j LOG`] }],
  ["nothing moves while the ledger cannot be read", ["unsure 80", "live 80"], "unsure live", { failed: "ledger" }],
  ["a later pod that may be starting stays", ["new 80", "live 80"], "new live", { startedAt: { new: NOW.uptime - 100 } }],
  ["but only for the grace period", ["new 80", "live 80"], "live new", { startedAt: { new: NOW.uptime - 121 } }],
  ["an unsure pod keeps its other port against another unsure one", ["a 80,443", "b 443", "live 80"], "live a b"],
  ["and yields it to a live one", ["unsure 80,443", "live1 443", "live2 80"], "live1 live2 unsure"],
  ["no pass is made that would take a live pod past a held one", ["unsure 80,443", "held 443", "live 80,443"], "unsure held live", held("held")],
];

test.for(ROWS)("%s", ([, pods, expected, more = {}]) => {
  const node = nodeOf(pods, more);
  const moves = planReorders(surveyOf({ ...node, ...more }), new Set(), () => true).flatMap((reorder) => reorder.moves);
  const appended = reorderCommands(GRAMMAR, moves, new Map(Object.entries(node.tables[0].shared)))
    .filter((command) => command.startsWith("-A"))
    .map((command) => /id: \\"(\w+)/.exec(command)[1]);
  const staying = pods.map((pod) => pod.split(" ")[0]).filter((id) => !appended.includes(id));
  expect([...staying, ...appended].join(" ")).toBe(expected);
});

test("a plan is not carried out once another sweep has changed the order of its rules", () => {
  const node = nodeOf(["a 80", "b 80", "live 80"], {});
  const moves = planReorders(surveyOf(node), new Set(), () => true).flatMap((reorder) => reorder.moves);
  const present = new Map(Object.entries(node.tables[0].shared).map(([chain, rules]) => [chain, rules.toReversed()]));
  expect(() => reorderCommands(GRAMMAR, moves, present)).toThrow("has changed since it was read");
});
