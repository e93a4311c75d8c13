// Firewalls that a program manages: the real ufw, and the chain and policy that Docker sets up.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { NODE_ADDRESS } from "../support/traffic.ts";

const DOCKER = `for program in iptables ip6tables; do
  $program -N DOCKER-USER; $program -A DOCKER-USER -j RETURN; $program -I FORWARD -j DOCKER-USER; $program -P FORWARD DROP; done`;

test.for([
  ["ufw", "ufw --force enable"],
  ["ufw", "ufw default allow routed; ufw route deny to any port 80; ufw --force enable"],
  ["Docker", DOCKER],
])("%s is named in both families, and its command opens the port: %#", async ([manager, script]) => {
  const node = await useNode({ dualStack: true });
  await node.startPod("web", { ports: ["8080:80"] });
  const answers = (timeout) =>
    Promise.all([NODE_ADDRESS.ipv4, NODE_ADDRESS.ipv6].map((host) => node.answer(8080, { host, timeout })));
  expect(await answers()).toEqual(["web", "web"]);
  await node.must(["sh", "-ec", script]);

  const { findings } = await node.json("doctor");
  const named = expect.stringMatching(`, by ${manager}$`);
  expect([await answers(300), findings.map(({ message }) => message)]).toEqual([
    [null, null],
    [named, named],
  ]);
  for (const { fix } of findings) await node.must(["sh", "-ec", fix]);
  const after = await node.json("doctor");
  expect([await answers(), after.findings, after.notes]).toEqual([["web", "web"], [], []]);
});
