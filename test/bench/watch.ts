// What `watch` costs a node. The rows are as those of scenarios.ts.

import { readFileSync } from "node:fs";
import { deadlineIn, sleep } from "../../src/host/clock.ts";
import { LISTEN } from "../support/watch.ts";
import { fillNode, withNode } from "./bench-node.ts";

/** At rest it takes in one full round, which comes every ten minutes, and none of those that follow its start. */
const SECONDS = { toSettle: 130, atRest: 630, underChurn: 120 };
const TICKS_PER_SECOND = 100;

/** With that of the children that it has waited for. */
function cpuSecondsOf(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").replace(/.*\) /, "").split(" ");
  return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / TICKS_PER_SECOND;
}

export const watchCpu = (variant) =>
  withNode(variant, async (node) => {
    await fillNode(node);
    const watch = node.start([node.binary, "watch", "--keep-installed", "--repair", LISTEN]);
    await sleep(SECONDS.toSettle * 1000);
    const pid = node.signal(watch, 0);
    /** Every 2 s, it calls `act`. */
    async function percentOfCore(seconds, act) {
      const [before, began] = [cpuSecondsOf(pid), performance.now()];
      for (const end = deadlineIn(seconds * 1000); end() > 0; ) await Promise.all([act(), sleep(2000)]);
      return (100 * (cpuSecondsOf(pid) - before)) / ((performance.now() - began) / 1000);
    }
    const atRest = await percentOfCore(SECONDS.atRest, () => undefined);
    const underChurn = await percentOfCore(SECONDS.underChurn, async () => {
      const pod = await node.startPod("passing", { ports: [80], idle: true });
      await sleep(500);
      await node.cni("DEL", pod);
      await node.kill(pod);
    });
    if (/"event":"(error|finding)"/.test(watch.output.stdout)) throw new Error(watch.output.stdout);
    return [
      ["% of a core: watch at rest, with its children", atRest, "the limit", 0.3, 1],
      ["% of a core: the same, with a pod started and stopped every 2 s", underChurn, "the limit", 3, 1],
    ];
  });
