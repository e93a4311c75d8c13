// What the plugins beside portmap write and need: the real flannel and firewall plugins, and ipMasq.

import { join } from "node:path";
import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { PLUGINS } from "../support/paths.ts";
import { conflistWith } from "../support/pods.ts";
import { suiteRoot } from "../support/suites.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const shell = (node, script) => node.must(["sh", "-ec", script]);
const SUBNET_FILE = "/run/flannel/subnet.env";
const subnetFile = (daemonMasquerades) =>
  `FLANNEL_NETWORK=10.42.0.0/16\nFLANNEL_SUBNET=10.42.0.1/24\nFLANNEL_MTU=1450\nFLANNEL_IPMASQ=${daemonMasquerades}\n`;

async function useFlannel(daemonMasquerades) {
  const node = await useNode();
  await node.must(["ln", "-s", join(suiteRoot("bullseye"), PLUGINS, "flannel"), "/opt/cni/bin/"]);
  node.write(SUBNET_FILE, subnetFile(daemonMasquerades));
  const conflist = conflistWith({ cniVersion: "0.3.1" });
  conflist.plugins[0] = { type: "flannel", delegate: { hairpinMode: true, isDefaultGateway: true } };
  node.setConflist(conflist);
  return node;
}

test("a flannel node is healthy, and without its subnet file no pod can start", async () => {
  const node = await useFlannel(true);
  await node.startPod("web", { ports: [80] });
  expect([await node.answer(80), await node.json("doctor")]).toMatchObject([
    "web",
    { findings: [], notes: [], unchecked: [] },
  ]);
  node.remove(SUBNET_FILE);
  await expect(node.startPod("next")).rejects.toThrow("subnet.env");
  expect(await node.json("doctor")).toMatchObject({
    findings: [
      { code: "bad-config", message: `no pod can start on cbr0, since flannel's ${SUBNET_FILE} is not there` },
    ],
    unchecked: [],
  });
});

test("under flannel, repair restores the ipMasq rules of only those pods that had any", async () => {
  const node = await useFlannel(true);
  node.cache(await node.startPod("before", { idle: true }));
  node.write(SUBNET_FILE, subnetFile(false));
  node.cache(await node.startPod("after", { idle: true }));
  const rules = await node.rules();
  expect([rules.match(/^-A POSTROUTING -s \S+/gm), await node.findings()]).toEqual([
    ["-A POSTROUTING -s 10.42.0.3/32"],
    [],
  ]);
  node.write(SUBNET_FILE, subnetFile(true));
  await shell(node, "iptables -t nat -F");
  await node.must([node.binary, "repair"]);
  expect(await node.rules()).toBe(rules);
});

test("a pod that is older than its conflist's ipMasq is owed none", async () => {
  const node = await useNode();
  await node.startPod("web", { idle: true });
  node.setConflist(conflistWith({ bridge: { ipMasq: true } }));
  await node.must([node.binary, "repair"]);
  expect([await node.findings(), await node.rules()]).toEqual([[], expect.not.stringContaining("MASQUERADE")]);
});

test.for([
  ["iptables -F; ip6tables -F; iptables -X; ip6tables -X", "same-bridge"],
  ["iptables -F FORWARD", "open"],
])(
  "the firewall plugin's rules are missing after `%s`, and repair has it write them again",
  async ([flush, ingressPolicy]) => {
    const node = await useNode({ dualStack: true });
    node.setConflist({ ...node.conflist, plugins: [...node.conflist.plugins, { type: "firewall", ingressPolicy }] });
    node.cache(await node.startPod("app", { idle: true }));
    const filter = async () => (await shell(node, "iptables -S; ip6tables -S")).split("\n").sort();
    const healthy = await filter();
    expect(await node.findings()).toEqual([]);
    await shell(node, flush);
    expect((await node.json("doctor")).findings).toMatchObject([
      {
        code: "missing",
        message: expect.stringContaining("the firewall plugin's rules for 10.42.0.2"),
        fix: "ledger repair",
      },
    ]);
    await node.must([node.binary, "repair"]);
    expect([await filter(), await node.findings()]).toEqual([healthy, []]);
  },
);

test.for(["nft", "legacy"])(
  "a masquerade rule that has lost its mark is found in iptables-%s, and its fix works",
  async (iptables) => {
    const node = await useNode({ iptables });
    await node.startPod("web", { ports: [80] });
    const healthy = await node.rules();
    await shell(node, "iptables -t nat -R CNI-HOSTPORT-MASQ 1 -j MASQUERADE");
    expect(await node.answer(80, { host: NODE_ADDRESS.second })).toBe("web");
    expect(await shell(node, "conntrack -L -d 192.0.2.3 2>&1")).toContain("src=10.42.0.2 dst=10.42.0.1");
    const { findings } = await node.json("doctor");
    expect(findings.map(({ code }) => code)).toEqual(["masquerades-all"]);
    await shell(node, findings[0].fix);
    expect([await node.rules(), await node.findings()]).toEqual([healthy, []]);
  },
);

test("a mark that an older iptables merely does not print is no finding", async () => {
  const node = await useNode();
  await node.startPod("web", { ports: [80] });
  const env = { PATH: `${join(suiteRoot("bullseye"), "../tools")}:/usr/sbin:/usr/bin` };
  expect(await node.must(["iptables-save", "-t", "nat"], { env })).toContain("-A CNI-HOSTPORT-MASQ -j MASQUERADE");
  node.remove(node.recordFiles()[0]);
  const { findings } = JSON.parse((await node.run([node.binary, "doctor", "--json"], { env })).stdout);
  expect(findings.map(({ code }) => code)).not.toContain("masquerades-all");
});
