import { readFileSync } from "node:fs";
import { sleep } from "../../src/host/clock.ts";
import { tolerate } from "../../src/host/failure.ts";
import { DATA_DIR } from "./node.ts";
import { eventually } from "./processes.ts";

// A child may end between two reads.
const read = (path) => tolerate(["ENOENT", "ESRCH"], () => readFileSync(path, "utf8")) ?? "";
const mibOf = (pid, field) => Number(read(`/proc/${pid}/status`).match(`${field}:\\s+(\\d+)`)?.[1] ?? 0) / 1024;

/** Samples resident memory every 10 ms. The returned function ends that, and gives the peaks alone and with children. */
export function weigh(pid) {
  const peaks = { ownMiB: 0, totalMiB: 0 };
  const scales = setInterval(() => {
    const children = read(`/proc/${pid}/task/${pid}/children`).split(" ").filter(Boolean);
    // Until its exec, a child shares its parent's memory and command line.
    const family = [
      pid,
      ...children.filter((child) => read(`/proc/${child}/cmdline`) !== read(`/proc/${pid}/cmdline`)),
    ];
    const total = family.reduce((sum, member) => sum + mibOf(member, "VmRSS"), 0);
    Object.assign(peaks, {
      ownMiB: Math.max(peaks.ownMiB, mibOf(pid, "VmHWM")),
      totalMiB: Math.max(peaks.totalMiB, total),
    });
  }, 10);
  return () => {
    clearInterval(scales);
    return peaks;
  };
}

/** Through its first round. */
export async function weighWatch(node) {
  const watch = node.start([node.binary, "watch", "--interval", "1h"]);
  await eventually("it has started", () => watch.output.stdout);
  const peaks = weigh(node.signal(watch, 0));
  try {
    await eventually(
      "its round has ended",
      () => watch.output.stdout.includes('"event":"remove"') && node.exists(`${DATA_DIR}/sweeps/whole.json`),
      140,
    );
    await sleep(2000);
    return peaks();
  } finally {
    peaks();
  }
}
