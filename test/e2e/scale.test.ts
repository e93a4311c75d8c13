// Work and memory grow with the plugins' rules, and with nothing else.

import { expect, test } from "vitest";
import { CLOSED_SEGMENTS } from "../../src/store/journal.ts";
import { SEGMENT_BYTES } from "../../src/store/segments.ts";
import { useNode } from "../support/fixture.ts";
import { weighWatch } from "../support/memory.ts";
import { DATA_DIR } from "../support/node.ts";
import { newId, stray } from "../support/pods.ts";
import { addServices } from "../support/services.ts";
import { sized } from "../support/sizes.ts";

test("a plugin call on an iptables node never runs nft, which may fetch every rule", async () => {
  const node = await useNode();
  await node.deadPod("old", { ports: [80] });
  const successor = await node.startPod("new", { ports: [80], recorded: false });
  node.shim("nft", 'touch /run/ran; exec $real "$@"');
  await node.cni("ADD", successor, { only: ["ledger"] });
  await node.cni("DEL", stray(), { only: ["ledger"] });
  expect([await node.answer(80), node.exists("/run/ran")]).toEqual(["new", false]);
});

/** In kube-proxy's shape, these are about 50,000 rules, or 200,000 in the soak. */
const [SERVICES, ENDPOINTS] = sized([1500, 15_200], [6000, 60_700]);

test.for(sized(["nft"], ["legacy", "nft"]))(
  "watch heals a port within its memory limit beside a large table in %s mode",
  async (iptables) => {
    const node = await useNode({ iptables });
    await node.deadPod("old", { ports: [80] });
    await node.startPod("new", { ports: [80], recorded: false });
    await addServices(node, SERVICES, ENDPOINTS);
    const { ownMiB, totalMiB } = await weighWatch(node);
    expect(await node.answer(80)).toBe("new");
    expect(ownMiB).toBeLessThan(150);
    expect(totalMiB).toBeLessThan(512);
  },
);

test("removals that keep failing are journalled once, and again when they succeed", async () => {
  const node = await useNode();
  const dead = await node.deadPod("dead", { ports: [80] });
  const mend = node.shim("iptables-restore", 'input=$(cat); [[ $input != *-X* ]] || exit 1; $real "$@" <<<"$input"');
  const removals = () => node.journal().flatMap(({ event }) => (event.startsWith("remove") ? event : []));
  for (const _ of [1, 2, 3]) expect((await node.ledger("watch", "--once")).status).toBe(1);
  expect(removals()).toEqual(["remove", "remove-failed"]);

  mend();
  await node.must([node.binary, "watch", "--once"]);
  expect([removals(), node.list(`${DATA_DIR}/journalled`)]).toEqual([["remove", "remove-failed", "remove"], []]);
  await node.must([node.binary, "undo", dead.id]);
  expect(await node.hasRules(dead)).toBe(true);
});

test("log and explain go through a full journal without holding it", async () => {
  const node = await useNode();
  await node.startPod("web", { ports: [80], idle: true });
  const [added] = node.journal();
  const other = JSON.stringify({ ...added, id: newId(), pod: { name: "other" }, ports: [] });
  const lines = Math.floor(SEGMENT_BYTES / other.length);
  for (let segment = 1; segment <= CLOSED_SEGMENTS.journal; segment++)
    node.write(`${DATA_DIR}/journal-${String(segment).padStart(10, "0")}-a.jsonl`, `${other}\n`.repeat(lines));

  const weighed = (...args) => node.run(["/usr/bin/time", "-f", "%M", node.binary, ...args]);
  const log = await weighed("log");
  const explain = await weighed("explain", "80", "--json");
  expect(log.stdout.trim().split("\n")).toHaveLength(1 + CLOSED_SEGMENTS.journal * lines + 1);
  expect(JSON.parse(explain.stdout).history).toEqual([added]);
  for (const { stderr } of [log, explain]) expect(Number(stderr) / 1024).toBeLessThan(150);
});
