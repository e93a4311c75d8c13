// Firewalls that a program manages: the real ufw and firewalld, and the chain and policy that Docker sets up.

import { expect, test } from "vitest";
import { startFirewalld } from "../support/firewalld.ts";
import { useNode } from "../support/fixture.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const DOCKER = `for program in iptables ip6tables; do
  $program -N DOCKER-USER; $program -A DOCKER-USER -j RETURN; $program -I FORWARD -j DOCKER-USER; $program -P FORWARD DROP; done`;

/** Advice has its command in quotes. */
const commandIn = (fix) => /"(.*)"/.exec(fix)?.[1] ?? fix;

test.for([
  ["ufw", "ufw --force enable"],
  ["ufw", "ufw default allow routed; ufw route deny to any port 80; ufw --force enable"],
  ["Docker", DOCKER],
  ["firewalld", (node) => startFirewalld(node, ["StrictForwardPorts=yes"])],
])("%s is named in both families, and its fix opens the port: %#", async ([manager, script]) => {
  const node = await useNode({ dualStack: true });
  await node.startPod("web", { ports: ["8080:80"] });
  const answers = (timeout) =>
    Promise.all([NODE_ADDRESS.ipv4, NODE_ADDRESS.ipv6].map((host) => node.answer(8080, { host, timeout })));
  expect(await answers()).toEqual(["web", "web"]);
  await (typeof script === "string" ? node.must(["sh", "-ec", script]) : script(node));

  const { findings } = await node.json("doctor");
  const named = expect.stringMatching(`, by ${manager}$`);
  expect([await answers(300), findings.map(({ message }) => message)]).toEqual([
    [null, null],
    [named, named],
  ]);
  const relax =
    "sed -i /StrictForwardPorts/s/yes/no/ /run/firewalld-root/etc/firewalld/firewalld.conf; firewall-cmd --reload";
  for (const { fix } of findings)
    await node.must(["sh", "-ec", fix.startsWith("set StrictForwardPorts=no") ? relax : commandIn(fix)]);
  const after = await node.json("doctor");
  expect([await answers(), after.findings, after.notes]).toEqual([["web", "web"], [], []]);
});

test.for(["nftables", "iptables"])(
  "a port reaches its pod past firewalld's %s backend, until its panic",
  async (backend) => {
    const node = await useNode({ dualStack: true });
    await startFirewalld(node, [`FirewallBackend=${backend}`]);
    await node.startPod("web", { ports: ["8080:80"] });
    const answers = () =>
      Promise.all([NODE_ADDRESS.ipv4, NODE_ADDRESS.ipv6].map((host) => node.answer(8080, { host })));
    expect([await answers(), await node.json("doctor")]).toMatchObject([
      ["web", "web"],
      { findings: [], notes: [], unchecked: [] },
    ]);

    // With iptables a reload flushes every table.
    await node.must(["firewall-cmd", backend === "nftables" ? "--panic-on" : "--reload"]);
    const [{ fix }] = (await node.json("doctor")).findings;
    expect([await node.isSilent(8080), commandIn(fix)]).toEqual([
      true,
      backend === "nftables" ? "firewall-cmd --panic-off" : "ledger repair",
    ]);
    await node.must(commandIn(fix).replace("ledger", node.binary).split(" "));
    expect([await answers(), await node.findings()]).toEqual([["web", "web"], []]);
  },
);
