import { stopwatchIn } from "../support/crowd.ts";
import { startNode } from "../support/node.ts";
import { inParallel } from "../support/processes.ts";

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** Lends `use` a node with a stopwatch, and with portmap's shared chains in place. */
export async function withNode(variant, use) {
  const node = await startNode(variant);
  node.atOnce = stopwatchIn(node);
  node.time = async (call) => (await node.atOnce([[call]])).calls[0];
  /** The milliseconds of one plugin's call. One that complains has not done its work. */
  node.timePlugin = async (verb, pod, type, more) => {
    const { ms, stdout, stderr } = await node.time(node.callFor(verb, pod, type, more));
    if (type === "ledger" && stderr) throw new Error(stderr);
    if (verb === "ADD") pod.result = JSON.parse(stdout);
    return ms;
  };
  node.peakMiB = async (verb, pod) => {
    const call = node.callFor(verb, pod, "ledger");
    const { stderr } = await node.time({ ...call, command: ["/usr/bin/time", "-f", "%M", ...call.command] });
    return Number(stderr.trim().split("\n").at(-1)) / 1024;
  };
  try {
    await node.startPod("first", { ports: [79], idle: true });
    return await use(node);
  } finally {
    await node.stop();
  }
}

/** The median of each figure that `measure` returns. */
export async function repeated(times, measure) {
  const runs = [];
  while (runs.length < times) runs.push(await measure());
  return runs[0].map((_, index) => median(runs.map((figures) => figures[index])));
}

/** With the first, 110 pods, of which 10 have ports. */
export async function fillNode(node) {
  await inParallel(9, 1, (index) => node.startPod(`web-${index}`, { ports: [8000 + index], idle: true }));
  await inParallel(100, 2, (index) => node.startPod(`plain-${index}`, { idle: true }));
}
