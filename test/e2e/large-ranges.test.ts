// Changes to thousands of ports at once. test/bench/ranges.ts measures how their cost grows.

import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { absentPods, litter } from "../support/litter.ts";
import { SYSTEM_PATH } from "../support/paths.ts";
import { chainOf } from "../support/pods.ts";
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

test.for([
  ["iptables-nft", {}],
  ["iptables-legacy", { iptables: "legacy" }],
])("a long chain is flushed only if it has not grown since it was judged, in %s", async ([, options]) => {
  const node = await useNode(options);
  await node.startPod("first", { ports: [79], idle: true, recorded: false });
  const dead = [0, 1].map((index) => ({
    ...absentPods(2)[index],
    ports: Array.from({ length: 400 }, (_, port) => 10_000 + 1000 * index + port),
  }));
  await litter(node, dead);
  const foreign = `-A ${chainOf(dead[0])} -j RETURN`;
  const grow = `[[ -e /run/grown ]] || { touch /run/grown; iptables -t nat ${foreign}; }`;
  node.shim(
    "iptables-restore",
    `PATH=\${PATH#*:}; input=$(cat); [[ $input != *"-S ${chainOf(dead[0])}"* ]] || ${grow}; iptables-restore "$@" <<<"$input"`,
  );

  await node.ledger("gc");
  const rules = (await node.rules()).split("\n");
  const left = dead.map((pod) => rules.filter((line) => line.startsWith(`-A ${chainOf(pod)} `)).length);
  expect([left, rules.join().includes("LEDGER")]).toEqual([[1201, 0], false]);
});
