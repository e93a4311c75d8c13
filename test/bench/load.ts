// Scenarios of a node whose pods all move at once, or that has a huge table. They return rows as those of scenarios.ts do.

import { sleep } from "../../src/host/clock.ts";
import { callsFor, crowdOf, withRulesAmong } from "../support/crowd.ts";
import { absentPods, litter } from "../support/litter.ts";
import { weighWatch } from "../support/memory.ts";
import { eventually, inParallel } from "../support/processes.ts";
import { podWithRange, record } from "../support/ranges.ts";
import { addServices } from "../support/services.ts";
import { fillNode, repeated, withNode } from "./bench-node.ts";

const PODS = 110;
const WHOLE_DEL = ["ledger", "portmap", "bridge"];

export async function successors(variant) {
  const runs = [];
  while (runs.length < 3) {
    await withNode(variant, async (node) => {
      const dead = absentPods(PODS);
      await litter(node, dead);
      const { slowestMs } = await node.atOnce(callsFor(node, "ADD", await crowdOf(node, PODS)));
      runs.push({ slowestMs, blocked: (await withRulesAmong(node, dead)).length });
    });
  }
  const worst = (figure) => Math.max(...runs.map((run) => run[figure]));
  return [
    ["110 successors at once: left blocked", worst("blocked"), "all", PODS, 0],
    ["110 successors at once: the slowest ADD", worst("slowestMs"), "the promise", 5000, 1],
  ];
}

export const dels = (variant) =>
  withNode(variant, async (node) => {
    const pods = absentPods(250);
    await litter(node, pods);
    await node.atOnce(callsFor(node, "DEL", pods, ["ledger"], { mappings: [] }));
    return [
      ["250 DELs without mappings at once: chains left", (await withRulesAmong(node, pods)).length, "all", 250, 0],
    ];
  });

export async function drain(variant) {
  const drainWith = (types, options) =>
    withNode(variant, async (node) => {
      const pods = await crowdOf(node, PODS);
      if (types.includes("ledger"))
        await inParallel(PODS, 2, (index) => node.cni("ADD", pods[index], { only: ["ledger"] }));
      const figures = await node.atOnce(callsFor(node, "DEL", pods, types), options);
      if ((await withRulesAmong(node, pods)).length > 0) throw new Error("the drain left rules");
      return figures;
    });
  const [ours, theirs] = await repeated(9, async () => [
    (await drainWith(WHOLE_DEL)).ms,
    (await drainWith(WHOLE_DEL.slice(1))).ms,
  ]);
  const [peakMiB] = await repeated(3, async () => [(await drainWith(WHOLE_DEL, { weighs: true })).peakMiB]);
  return [
    ["Drain of 110 pods", ours, "the same without ledger", theirs, 1.5],
    ["Peak private MiB of ledger in that drain", peakMiB, "the limit", 512, 1],
  ];
}

export const onePod = (variant) =>
  withNode(variant, async (node) => {
    await fillNode(node);
    async function lifetime(types) {
      const pod = await node.sandbox("measured", { ports: [80, 443] });
      let ms = 0;
      for (const type of types.toReversed()) ms += await node.timePlugin("ADD", pod, type);
      for (const type of types) ms += await node.timePlugin("DEL", pod, type);
      await node.kill(pod);
      return ms;
    }
    const [ours, theirs] = await repeated(31, async () => [
      await lifetime(WHOLE_DEL),
      await lifetime(WHOLE_DEL.slice(1)),
    ]);
    return [["One pod's ADD and DEL through the whole chain", ours, "the same without ledger", theirs, 1.2]];
  });

export const reaction = (variant) =>
  withNode(variant, async (node) => {
    await fillNode(node);
    const watch = node.start([node.binary, "watch", "--interval", "1h"]);
    const times = [];
    // Each death comes at another moment of the rest that follows the last one's round.
    for (let pauseMs = 0; pauseMs < 3000; pauseMs += 300) {
      const pod = await node.startPod("dying", { ports: [80], idle: true });
      await sleep(pauseMs);
      const died = performance.now();
      await node.kill(pod, { waits: false });
      await eventually(
        "its rule is gone",
        async () => watch.output.stdout.includes(pod.id) && !(await node.hasRules(pod)),
      );
      times.push(performance.now() - died);
    }
    return [
      ["From a pod's death to its rule's removal under watch, at worst", Math.max(...times), "the limit", 2000, 1],
    ];
  });

export async function manyPorts(variant) {
  const timeDoctor = (amount) =>
    withNode(variant, async (node) => {
      await record(node, await podWithRange(node, "big", amount));
      return (await repeated(3, async () => [(await node.time({ command: [node.binary, "doctor"] })).ms]))[0];
    });
  return [
    ["doctor beside a pod with 10,000 ports", await timeDoctor(10_000), "with 1,000", await timeDoctor(1000), 12],
  ];
}

export const hugeTable = (variant) =>
  withNode(variant, async (node) => {
    await addServices(node, 6000, 60_700);
    await litter(node, absentPods(1));
    const { ownMiB, totalMiB } = await weighWatch(node);
    if ((await node.must(["iptables", "-t", "nat", "-S", "CNI-HOSTPORT-DNAT"])).includes("--dports 10000 "))
      throw new Error("the dead chain was left");
    await litter(node, absentPods(1));
    const gc = await node.time({ command: [node.binary, "gc"] });
    const snapshot = await node.time({
      command: ["/usr/bin/time", "-f%M", node.binary, "snapshot", "--output=/run/node.json"],
    });
    const save = await node.time({ command: ["iptables-save", "-t", "nat"] });
    return [
      ["gc beside 200,000 rules", gc.ms, "iptables-save", save.ms],
      ["snapshot there", snapshot.ms, "iptables-save", save.ms],
      ["Peak MiB of that snapshot", Number(snapshot.stderr) / 1024, "the chart's limit", 1024, 1],
      ["Peak MiB of watch beside 200,000 rules, with its children", totalMiB, "the limit", 512, 1],
      ["Peak MiB of that watch alone", ownMiB, "the limit", 150, 1],
    ];
  });
