import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { chainOf, newId } from "../support/pods.ts";
import { inParallel } from "../support/processes.ts";
import { LONG, reportFigures, SEED, seeded, sized } from "../support/sizes.ts";

test("under churn no probe, ADD or DEL fails, and no stale chain is left", LONG, async () => {
  const node = await useNode();
  const steady = [
    await node.startPod("recorded", { ports: [80, "53/udp"] }),
    await node.startPod("older", { ports: [443], recorded: false }),
  ];
  const stopProbing = node.keepProbing({ 80: "recorded", "53/udp": "recorded", 443: "older" });
  const gc = node.loop("gc", "--all");
  const [lifetimes, fates] = [sized(100, 2000), { clean: 0, lost: 0, wrong: 0 }];

  await inParallel(lifetimes, 20, async (index) => {
    const [fate, port, byPid] = seeded(SEED + index, 3);
    const pod = await node.startPod(`pod-${index}`, {
      ports: [`${9000 + (port % 30)}:80`],
      idle: true,
      byPid: byPid % 2 === 0,
    });
    expect(await node.must(["iptables", "-t", "nat", "-S", chainOf(pod)])).toContain(`${pod.address}:80`);
    const how = ["lost", "wrong"][fate % 6] ?? "clean";
    fates[how]++;
    if (how === "clean") await node.cni("DEL", pod);
    await node.kill(pod, { waits: false });
    if (how === "wrong") await node.cni("DEL", pod, { id: newId(), netns: "", result: undefined });
  });
  const sweeps = await gc.stop();
  const { probes, failures } = await stopProbing();

  expect([probes > 0, failures]).toEqual([true, []]);
  expect((await node.ledger("gc", "--all")).status).toBe(0);
  expect(new Set((await node.rules()).match(/CNI-DN-\w+/g))).toEqual(new Set(steady.map(chainOf)));
  expect(await node.findings()).toEqual([]);
  reportFigures(`${lifetimes} lifetimes ${JSON.stringify(fates)}, ${sweeps.length} runs of gc, ${probes} probes`);
});
