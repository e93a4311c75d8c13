// Changes to thousands of ports at once. test/bench/ranges.ts measures how their cost grows.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { SYSTEM_PATH } from "../support/paths.ts";
import { FIRST_PORT, NFTABLES, podWithRange } from "../support/ranges.ts";
import { suiteTools } from "../support/suites.ts";

const hostports = (node) => node.must(["nft", "list", "chain", "ip", "cni_hostport", "hostports"]);

test("undo puts 10,000 ports back in nftables, which is more than a program's arguments can hold", async () => {
  const node = await useNode(NFTABLES);
  const pod = await podWithRange(node, "media", 10_000);
  const rules = await hostports(node);
  await node.kill(pod);
  await node.must([node.binary, "gc"]);
  expect(await hostports(node)).not.toContain(pod.id);
  await node.must([node.binary, "undo", pod.id]);
  expect((await hostports(node)) === rules).toBe(true);
});

test.for([
  ["bun", "bullseye"],
  ["bun", "this host"],
  ["pkg", "sid"],
])("the %s binary reorders a range and restores its order with the nft of %s", async ([binary, suite]) => {
  const node = await useNode({ ...NFTABLES, binary });
  const options = { env: { PATH: suite === "this host" ? SYSTEM_PATH : `${suiteTools(suite)}:${SYSTEM_PATH}` } };
  const old = await podWithRange(node, "old", 300);
  await podWithRange(node, "new", 300, { idle: false });
  await node.stopProcess(old);
  const rules = await hostports(node);
  await node.must([node.binary, "gc"], options);
  expect([await node.answer(FIRST_PORT), await node.answer(FIRST_PORT + 299)]).toEqual(["new", "new"]);
  await node.must([node.binary, "undo", old.id], options);
  expect(await hostports(node)).toBe(rules);
});
