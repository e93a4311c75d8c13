// Each scenario returns rows of [work, ledger's figure, what it is compared with, that figure, the limit on their ratio].

import { writeRecord } from "../../src/store/records.ts";
import { absentPods, litter, restoreInputFor } from "../support/litter.ts";
import { DATA_DIR } from "../support/node.ts";
import { stray } from "../support/pods.ts";
import { addServices } from "../support/services.ts";
import { fillNode, repeated, withNode } from "./bench-node.ts";

async function expectSwept(node) {
  const chains = await node.must(["iptables", "-t", "nat", "-S", "CNI-HOSTPORT-DNAT"]);
  if (/--dports 1\d{4} /.test(chains)) throw new Error("dead chains were left");
}

export const add = (variant) =>
  withNode(variant, async (node) => {
    await fillNode(node);
    async function lifetime(ports, ledgerCall) {
      const pod = await node.sandbox("measured", { ports });
      const figures = [await node.timePlugin("ADD", pod, "bridge"), await node.timePlugin("ADD", pod, "portmap")];
      figures.push(...(await ledgerCall(pod)));
      await node.cni("DEL", pod);
      await node.kill(pod);
      return figures;
    }
    const timed = async (pod) => [await node.timePlugin("ADD", pod, "ledger")];
    const [, portmap, withPorts] = await repeated(41, () => lifetime([80, 443], timed));
    const [bridge, , without] = await repeated(41, () => lifetime([], timed));
    const [, , adding, sweeping] = await repeated(5, () =>
      lifetime([80, 443], async (pod) => {
        const figures = [await node.peakMiB("ADD", pod)];
        await node.deadPod("dead", { ports: [81] });
        return [...figures, await node.peakMiB("DEL", pod)];
      }),
    );
    node.write("/run/containerd/containerd.sock", "");
    const [asking] = await repeated(5, async () => {
      await litter(node, absentPods(1));
      return [await node.peakMiB("DEL", stray())];
    });
    return [
      ["ADD with two hostPorts", withPorts, "portmap's ADD", portmap, 0.45],
      ["ADD without ports", without, "bridge's ADD", bridge, 1.25],
      ["Peak MiB: ADD with ports", adding, "the limit", 48, 1],
      ["Peak MiB: DEL that sweeps a dead pod", sweeping, "the limit", 48, 1],
      ["Peak MiB: the same, loading the CRI client", asking, "the limit", 48, 1],
    ];
  });

/** After a boot, or once the page cache has let the binary go. */
export const coldStart = (variant) =>
  withNode(variant, async (node) => {
    const pod = await node.sandbox("measured", { ports: [80] });
    await node.cni("ADD", pod, { skip: ["ledger"] });
    await node.must(["cp", "--remove-destination", node.binary, "/opt/cni/bin/ledger"]);
    await node.must(["dd", "of=/opt/cni/bin/ledger", "oflag=nocache", "conv=notrunc,fdatasync", "count=0"]);
    await node.timePlugin("ADD", pod, "ledger");
    const sizes = await node.must(["fincore", "--bytes", "--noheadings", "--output=RES,SIZE", "/opt/cni/bin/ledger"]);
    const [read, whole] = sizes
      .trim()
      .split(/\s+/)
      .map((bytes) => bytes / 1e6);
    return [["MB of the binary that a first ADD reads from disk", read, "its size", whole]];
  });

export const largeTable = (variant) =>
  withNode(variant, (empty) =>
    withNode(variant, async (large) => {
      await addServices(large, 1500, 14_000);
      const sweepOne = async (node) => {
        await litter(node, absentPods(1));
        const ms = await node.timePlugin("DEL", stray(), "ledger");
        await expectSwept(node);
        return ms;
      };
      const [beside, alone] = await repeated(variant.iptables === "nft" ? 21 : 3, async () => [
        await sweepOne(large),
        await sweepOne(empty),
      ]);
      return [["DEL that sweeps one chain, 46,500 rules", beside, "with an empty table", alone, 1.5]];
    }),
  );

async function timeGc(node, pods) {
  await litter(node, pods);
  const { ms } = await node.time({ command: [node.binary, "gc"] });
  await expectSwept(node);
  return ms;
}

function removalInputFor(pods) {
  const lines = restoreInputFor(pods).split("\n");
  const [deletions, chains] = ["-A ", "-N "].map((verb) =>
    lines.filter((line) => line.startsWith(verb)).map((line) => line.slice(3)),
  );
  return `*nat\n${[...deletions.map((rule) => `-D ${rule}`), ...chains.map((chain) => `-X ${chain}`)].join("\n")}\nCOMMIT\n`;
}

export const manyChains = (variant) =>
  withNode(variant, async (node) => {
    const restore = (pods) => node.time({ command: ["iptables-restore", "--noflush"], input: removalInputFor(pods) });
    async function timeBare(pods) {
      await litter(node, pods);
      return (await node.time({ command: ["iptables-save", "-t", "nat"] })).ms + (await restore(pods)).ms;
    }
    const [gc, bare] = await repeated(7, async () => [
      await timeGc(node, absentPods(1000)),
      await timeBare(absentPods(1000)),
    ]);
    const [tenfold] = await repeated(3, async () => [await timeGc(node, absentPods(10_000))]);

    // Every 50th DEL is run, as the table shrinks, and stands for its 49 neighbours.
    const pods = absentPods(1000);
    await litter(node, pods);
    let portmap = 0;
    while (pods.length > 0) {
      const [sample, ...skipped] = pods.splice(0, 50);
      portmap += 50 * (await node.timePlugin("DEL", sample, "portmap"));
      await restore(skipped);
    }
    return [
      ["gc of 1,000 dead chains", gc, "a bare list and one restore", bare, 2.5],
      ["gc of 1,000 dead chains", gc, "1,000 portmap DELs", portmap],
      ["gc of 10,000 dead chains", tenfold, "of 1,000", gc, 12],
    ];
  });

export const manyRecords = (variant) =>
  withNode(variant, async (node) => {
    const template = JSON.parse(node.read(node.recordFiles()[0]));
    async function withRecords(amount) {
      const pods = absentPods(amount);
      for (const [index, { id, address, ports }] of pods.entries()) {
        const own = {
          id,
          addresses: [`${address}/16`],
          link: { name: `veth${index}`, index: 1000 + index },
          netns: { inode: index },
        };
        writeRecord(node.path(DATA_DIR), {
          ...template,
          ...own,
          ports: [{ ...template.ports[0], hostPort: ports[0] }],
        });
      }
      const pod = await node.sandbox("measured");
      await node.cni("ADD", pod, { skip: ["ledger"] });
      return [await node.timePlugin("ADD", pod, "ledger"), await timeGc(node, pods)];
    }
    const [addFew, gcFew, addMany, gcMany] = await repeated(3, async () => [
      ...(await withRecords(250)),
      ...(await withRecords(2500)),
    ]);
    return [
      ["ADD beside 2,500 records", addMany, "beside 250", addFew, 12],
      ["gc of 2,500 dead pods with records", gcMany, "of 250", gcFew, 12],
    ];
  });
