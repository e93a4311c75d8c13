// The data directory of the first release, under today's commands.
import { cpSync } from "node:fs";
import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { CONFLIST, DATA_DIR } from "../support/node.ts";
import { chainOf } from "../support/pods.ts";
import { formatSample } from "../support/samples.ts";

test("its records, journal, holds, removals and install note all still work", async () => {
  const node = await useNode({ dualStack: true, subnet: "10.43.0.0/24" });
  // The removals jump to portmap's shared chains, which a first pod leaves behind.
  await node.cni("DEL", await node.startPod("first", { ports: [79], idle: true, recorded: false }), {
    skip: ["ledger"],
  });
  cpSync(formatSample("v1"), node.path(DATA_DIR), { recursive: true });
  const stored = node.journal();
  const [held, removed] = stored.filter(({ event, trigger }) => event === "remove" && trigger === "gc");

  expect(await node.ledger("log", "--json")).toMatchObject({ status: 0, stderr: "" });
  expect(
    (await node.ledger("log", "--json")).stdout
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line)),
  ).toEqual(stored);
  const { owners, lookedAt } = await node.json("list");
  expect([lookedAt.records, owners.find(({ pod }) => pod?.name === "ingress").code]).toEqual([4, "earlier-boot"]);

  // The held container's rules come back without a new hold, so it is the old one that keeps them.
  const holds = node
    .list(`${DATA_DIR}/holds`)
    .map((name) => [`${DATA_DIR}/holds/${name}`, node.read(`${DATA_DIR}/holds/${name}`)]);
  for (const { id } of [held, removed]) await node.must([node.binary, "undo", id]);
  node.remove(`${DATA_DIR}/holds`);
  for (const [path, text] of holds) node.write(path, text);
  for (const { cuts } of [held, removed])
    for (const { text } of cuts.flatMap(({ rules }) => rules)) expect(await node.rules()).toContain(text);
  await node.must([node.binary, "gc"]);
  expect([await node.rules(), await node.hasRules(removed)]).toEqual([expect.stringContaining(chainOf(held)), false]);

  expect(await node.json("uninstall")).toMatchObject({ conflists: [CONFLIST], removed: true });
  expect(node.exists(`${DATA_DIR}/install/current.json`)).toBe(false);
});
