import { readFileSync } from "node:fs";
import { tolerate } from "../../src/host/attempt.ts";
import { sleep } from "../../src/host/clock.ts";
import { DATA_DIR } from "./node.ts";
import { eventually } from "./processes.ts";

/** The peak resident memory of `watch` through its first round: its own, and with its children, sampled every 10 ms. */
export async function weighWatch(node) {
  const watch = node.start([node.binary, "watch", "--interval", "1h"]);
  await eventually("it has started", () => watch.output.stdout);
  const pid = node.signal(watch, 0);
  // A child may end between the two reads.
  const read = (path) => tolerate(["ENOENT", "ESRCH"], () => readFileSync(path, "utf8")) ?? "";
  const mibOf = (process, field) =>
    Number(read(`/proc/${process}/status`).match(`${field}:\\s+(\\d+)`)?.[1] ?? 0) / 1024;
  let totalMiB = 0;
  const scales = setInterval(() => {
    const family = [pid, ...read(`/proc/${pid}/task/${pid}/children`).split(" ").filter(Boolean)];
    totalMiB = Math.max(
      totalMiB,
      family.reduce((sum, member) => sum + mibOf(member, "VmRSS"), 0),
    );
  }, 10);
  try {
    await eventually(
      "its round has ended",
      () => watch.output.stdout.includes('"event":"remove"') && node.exists(`${DATA_DIR}/sweeps/whole.json`),
      140,
    );
    await sleep(2000);
    return { ownMiB: mibOf(pid, "VmHWM"), totalMiB };
  } finally {
    clearInterval(scales);
  }
}
