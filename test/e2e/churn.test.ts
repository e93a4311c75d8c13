import { expect, test } from "vitest";
import { useNode } from "../support/fixture.ts";
import { chainOf, newId } from "../support/pods.ts";
import { inParallel } from "../support/processes.ts";
import { LONG, reportFigures, SEED, seeded, sized } from "../support/sizes.ts";

test("under churn in bursts no probe, ADD or DEL fails, and no stale chain is left", LONG, async () => {
  const node = await useNode();
  const steady = [
    await node.startPod("recorded", { ports: [80, "53/udp"] }),
    await node.startPod("older", { ports: [443], recorded: false }),
  ];
  const stopProbing = node.keepProbing({ 80: "recorded", "53/udp": "recorded", 443: "older" });
  const gc = node.loop("gc", "--all");
  const lifetimes = sized(60, 10_010);
  const burst = sized(30, 110);
  const fates = { clean: 0, lost: 0, wrong: 0 };
  let complaints = 0;
  let retries = 0;
  const failedDels = [];
  /** portmap takes a listing that fails for an empty one, and then cannot delete its chain. Only a put-back makes that ours. */
  async function retryDel(pod, error) {
    const history = (await node.ledger("log", "--id", pod.id)).stdout;
    if (error.message.startsWith("portmap's") && !history.includes("put-back")) retries++;
    else failedDels.push(`${error.message}${history}`);
    await node.cni("DEL", pod);
  }
  for (let first = 0; first < lifetimes; first += burst) {
    // Each burst takes the ports of the last, whose pods may have left their rules behind.
    const pods = await Promise.all(
      Array.from({ length: burst }, (_, index) => {
        const byPid = seeded(SEED + first + index, 2)[1] % 2 === 0;
        return node.startPod(`pod-${first + index}`, { ports: [`${9000 + index}:80`], idle: true, byPid });
      }),
    );
    complaints += pods.filter((pod) => pod.complaints.includes("blocked")).length;
    const rules = await node.rules();
    for (const [index, pod] of pods.entries()) {
      expect(rules).toContain(
        `-A ${chainOf(pod)} -p tcp -m tcp --dport ${9000 + index} -j DNAT --to-destination ${pod.address}:80`,
      );
      const [, winner] = new RegExp(`--dports ${9000 + index} -j (\\S+)`).exec(rules);
      if (winner !== chainOf(pod)) expect(pod.complaints).toContain("blocked");
    }

    await inParallel(burst, burst, async (index) => {
      const pod = pods[index];
      const how = ["lost", "wrong"][seeded(SEED + first + index, 1)[0] % 6] ?? "clean";
      fates[how]++;
      if (how === "clean") await node.cni("DEL", pod).catch((error) => retryDel(pod, error));
      await node.kill(pod, { waits: false });
      if (how === "wrong") await node.cni("DEL", pod, { id: newId(), netns: "", result: undefined });
    });
  }

  const sweeps = await gc.stop();
  const { probes, failures } = await stopProbing();

  expect([probes > 0, failures, failedDels]).toEqual([true, [], []]);
  expect((await node.ledger("gc", "--all")).status).toBe(0);
  expect(new Set((await node.rules()).match(/CNI-DN-\w+/g))).toEqual(new Set(steady.map(chainOf)));
  expect(await node.findings()).toEqual([]);
  const putBacks = (await node.ledger("log")).stdout.split("\n").filter((line) => line.includes(" put-back "));
  reportFigures(
    `${lifetimes} lifetimes ${JSON.stringify(fates)}, ${complaints} ADDs that spoke of a blocked port, ${retries} DELs that portmap failed by itself, ${putBacks.length} put back, ${sweeps.length} runs of gc, ${probes} probes`,
  );
});
