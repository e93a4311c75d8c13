// Many pods that move at once, as in a reboot or a drain.

import { join } from "node:path";
import { litter } from "./litter.ts";
import { SUPPORT } from "./paths.ts";
import { chainOf } from "./pods.ts";
import { inParallel } from "./processes.ts";

/** Returns a function that runs chains of calls at once inside the node, and throws if any call fails. */
export function stopwatchIn(node) {
  const stopwatch = node.start([process.execPath, join(SUPPORT, "stopwatch.mjs")], { readsLines: true });
  return async (chains, { weighs } = {}) => {
    stopwatch.child.stdin.write(`${JSON.stringify({ chains, weighs })}\n`);
    const { results, ...figures } = JSON.parse(await stopwatch.line());
    const calls = results.flat();
    const failed = calls.find(({ status }) => status !== 0);
    if (failed) throw new Error(`a call failed with ${failed.status}: ${failed.stdout}${failed.stderr}`);
    return { ...figures, calls, slowestMs: Math.max(...calls.map(({ ms }) => ms)) };
  };
}

/** Running pods whose ADD has got as far as ledger's turn. portmap's shared chains must exist. */
export async function crowdOf(node, amount, firstPort = 10_000) {
  const pods = [];
  await inParallel(amount, 4, async (index) => {
    pods[index] = await node.sandbox(`pod-${index}`, { ports: [`${firstPort + index}:80`], byPid: true, idle: true });
    await node.cni("ADD", pods[index], { only: ["bridge"] });
  });
  await litter(
    node,
    pods.map((pod, index) => ({ ...pod, ports: [firstPort + index] })),
  );
  return pods;
}

/** For each pod, a chain of these plugins' calls. */
export const callsFor = (node, verb, pods, types = ["ledger"], more = {}) =>
  pods.map((pod) => types.map((type) => node.callFor(verb, pod, type, more)));

export async function withRulesAmong(node, pods) {
  const chains = new Set((await node.rules()).match(/CNI-DN-\w+/g));
  return pods.filter((pod) => chains.has(chainOf(pod)));
}
