// How the cost of each change grows with a pod's ports. The scenarios return rows as those of scenarios.ts do, in CPU seconds
// of the command and its children.

import { NFTABLES, podWithRange, record } from "../support/ranges.ts";
import { withNode } from "./bench-node.ts";

const SIZES = (process.env.LEDGER_PORTS ?? "1000,10000").split(",").map(Number);

/** Throws unless the command succeeds and its output shows that it did the work. */
async function cpuSeconds(node, args, done) {
  const { stdout, stderr } = await node.time({ command: ["/usr/bin/time", "-f", "%U %S", node.binary, ...args] });
  if (!done.test(stdout)) throw new Error(`${args[0]} did not do its work: ${stdout}`);
  const [user, system] = stderr.trim().split("\n").at(-1).split(" ").map(Number);
  return user + system;
}

/** `measure` returns one figure for each of `works`. It gets a new node for each backend and size. */
const growthOf = (works, measure) => async (variant) => {
  const rows = [];
  // nftables is the same in both modes of iptables.
  const backends = { iptables: {}, ...(variant.iptables === "nft" && { nftables: NFTABLES }) };
  const [few, many] = SIZES.map((amount) => amount.toLocaleString("en"));
  for (const [backend, options] of Object.entries(backends)) {
    const figures = [];
    for (const amount of SIZES)
      figures.push(await withNode({ ...variant, ...options }, (node) => measure(node, amount)));
    for (const [index, work] of works.entries())
      rows.push([`CPU s: ${work}, ${many} ports in ${backend}`, figures[1][index], few, figures[0][index], 12]);
  }
  return rows;
};

/** Two pods with the same ports. Returns the one whose rules come first. */
async function shadowing(node, amount) {
  const old = await podWithRange(node, "old", amount);
  await podWithRange(node, "new", amount);
  return old;
}

export const rangeReorder = growthOf(["gc that reorders", "undo of a reorder"], async (node, amount) => {
  const old = await shadowing(node, amount);
  await node.stopProcess(old);
  return [await cpuSeconds(node, ["gc"], /now reaches/), await cpuSeconds(node, ["undo", old.id], /its place ahead/)];
});

export const rangeGc = growthOf(["gc with its report", "undo of a removal"], async (node, amount) => {
  const old = await shadowing(node, amount);
  await node.kill(old);
  return [await cpuSeconds(node, ["gc"], /now reaches/), await cpuSeconds(node, ["undo", old.id], /Put back/)];
});

export const rangeRepair = growthOf(["repair after a flush"], async (node, amount) => {
  await record(node, await podWithRange(node, "media", amount));
  await node.must(node.suite ? ["nft", "flush", "ruleset"] : ["iptables", "-t", "nat", "-F"]);
  return [await cpuSeconds(node, ["repair"], /Repaired/)];
});
