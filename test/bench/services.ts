// The check of kube-proxy's rules. It returns rows as the scenarios of scenarios.ts do.

import { startFakeApi } from "../support/fake-api.ts";
import { weigh } from "../support/memory.ts";
import { eventually } from "../support/processes.ts";
import { nodeOf } from "../support/service-shapes.ts";
import { addServices, hookServices, kubeProxyRules, objectsFor } from "../support/services.ts";
import { repeated, withNode } from "./bench-node.ts";

const SERVICES = 1500;
const ENDPOINTS = 14_000;

/** With `replays`, a copy of the listing takes iptables-save's place, which leaves our own share. */
const measure = (variant, factor, replays) =>
  withNode(variant, async (node) => {
    const services = factor * SERVICES;
    const endpoints = factor * ENDPOINTS;
    const api = await startFakeApi(node, {
      node: nodeOf("test-node", ["10.42.0.0/20"]),
      ...objectsFor(services, endpoints),
    });
    await addServices(node, ...(replays ? [1, 1] : [services, endpoints]));
    await hookServices(node);
    if (replays) {
      const rules = kubeProxyRules(services, endpoints).filter((line) => line.startsWith("-A "));
      const others = (await node.must(["iptables-save", "-t", "nat"])).replace(/^-A KUBE.*\n/gm, "");
      node.write("/run/listing", `${others}${rules.join("\n")}\n`);
      node.shim("iptables-save", "exec cat /run/listing");
    }
    const command = [node.binary, "doctor", `--kubeconfig=${api.kubeconfig}`];
    const first = node.start(command);
    const peaks = weigh(await eventually("it has started", () => node.signal(first, 0)));
    const { stdout } = await first.exited;
    const { totalMiB } = peaks();
    if (!stdout.includes(`Compared ${services} Services`)) throw new Error(stdout);
    const listing = { command: ["iptables-save", "-t", "nat"] };
    return repeated(5, async () => [(await node.time({ command })).ms, totalMiB, (await node.time(listing)).ms]);
  });

export async function services(variant) {
  const [ms, peakMiB, bare] = await measure(variant, 1, false);
  const [own] = await measure(variant, 1, true);
  const [tenfold] = await measure(variant, 10, true);
  return [
    ["doctor with 1,500 Services and 14,000 endpoints", ms, "a bare listing of the rules", bare, 2],
    ["Peak MiB of that doctor, with its children", peakMiB, "the limit", 256, 1],
    ["Its own share, at ten times that size", tenfold, "at that size", own, 12],
  ];
}
