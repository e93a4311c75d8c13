// What `explain` sees in a pod that a connection reaches.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";

const headline = async (node, port) => (await node.ledger("explain", port)).stdout.split("  (")[0];

test("a port on which nothing listens, or only a server on loopback, is told from one that works", async () => {
  const node = await useNode();
  const { netns } = await node.startPod("web", { ports: [80, "81:8020", "82:8021"] });
  await node.must(["nsenter", `--net=${netns}`, "ip", "link", "set", "lo", "up"]);
  const server = `require("node:net").createServer().listen(8021, "127.0.0.1", () => console.log("up"))`;
  await node.start(["nsenter", `--net=${netns}`, process.execPath, "-e", server], { readsLines: true }).line();
  expect([await node.answer(80), await node.isSilent(81), await node.isSilent(82)]).toEqual(["web", true, true]);
  expect([await headline(node, "80"), await headline(node, "81"), await headline(node, "82")]).toEqual([
    "80/tcp reaches default/web",
    "81/tcp reaches default/web, where no socket listens on port 8020",
    "82/tcp reaches default/web, whose server listens on port 8021 only at 127.0.0.1",
  ]);
});

test.for([
  [1, ""],
  [0, ", which does not forward: its ip_forward is 0"],
])("a svclb pod needs no server, but must forward: ip_forward=%i", async ([value, words]) => {
  const node = await useNode();
  const { netns } = await node.startPod("svclb-traefik-1", { ports: [80], idle: true });
  await node.must(["nsenter", `--net=${netns}`, "sysctl", "-qw", `net.ipv4.ip_forward=${value}`]);
  expect(await headline(node, "80")).toBe(`80/tcp reaches default/svclb-traefik-1${words}`);
});
