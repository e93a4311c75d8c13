// Real kube-proxies of three versions, on objects that no controller changes.

import { join } from "node:path";
import { expect, test } from "vitest";
import { useApiServer } from "../support/api-server.ts";
import { useNode } from "../support/fixture.ts";
import { damage, loseEndpoint, loseLocalJump, startKubeProxy } from "../support/kube-proxy.ts";
import { TOOLS } from "../support/paths.ts";
import { eventually } from "../support/processes.ts";
import { BALANCER, everyShape, nodeOf, serviceOf, sliceOf } from "../support/service-shapes.ts";
import { eventsOf, fetchFrom, sampleOf } from "../support/watch.ts";

const SLOW = { timeout: 600_000 };
const SOON = { timeout: 120_000, interval: 500 };
const NAME = "here";
/** All shapes but those that kube-proxy leaves alone, and the API server's own. */
const SERVICES = 20;

async function useShapes() {
  const api = await useApiServer("10.96.0.0/16,fd00:96::/112");
  const balance = () =>
    api.kubectl([
      "patch",
      "service",
      "balanced",
      "--subresource=status",
      "--patch",
      JSON.stringify({ status: BALANCER }),
    ]);
  const flags = [`--kubeconfig=${api.kubeconfig}`, `--node-name=${NAME}`];
  async function addNode(mode, { version, iptables, ...keys } = {}) {
    const node = await api.connect(await useNode({ iptables }));
    const program = version && join(TOOLS, `kubernetes-${version}/bin/kube-proxy`);
    const clusterCIDR = "10.244.0.0/16,fd00:244::/56";
    const proxy = await startKubeProxy(node, {
      kubeconfig: api.kubeconfig,
      name: NAME,
      mode,
      program,
      clusterCIDR,
      ...keys,
    });
    return Object.assign(node, { mode, proxy, doctor: () => node.json("doctor", ...flags) });
  }
  await api.apply(nodeOf(NAME, ["10.244.0.0/24", "fd00:244::/64"]));
  return { ...api, addNode, flags, create: () => api.apply(...everyShape(NAME)).then(balance) };
}

const HEALTHY = { findings: [], notes: [], unchecked: [], servicesChecked: SERVICES };
const faultsIn = ({ findings }) => findings.map(({ code, message }) => `${code}: ${message}`).sort();

test("every shape of Service passes under kube-proxy 1.24, 1.32 and 1.34, in each mode", SLOW, async () => {
  const { addNode, create } = await useShapes();
  await create();
  const byInterface = { detectLocalMode: "InterfaceNamePrefix", detectLocal: { interfaceNamePrefix: "cali" } };
  for (const [mode, options] of [
    ["iptables", { version: "1.24" }],
    ["iptables", { version: "1.32", iptables: "legacy" }],
    ["nftables", { version: "1.32" }],
    ["iptables", { detectLocalMode: "NodeCIDR" }],
    ["iptables", byInterface],
    ["nftables", byInterface],
  ]) {
    const node = await addNode(mode, options);
    await eventually("it has synced IPv6 too", async () =>
      (await node.must(mode === "iptables" ? ["ip6tables-save"] : ["nft", "list", "ruleset"])).includes(
        "[fd00:244::2]",
      ),
    );
    expect(await node.doctor(), JSON.stringify([mode, options])).toMatchObject(HEALTHY);
    await node.proxy.stop();
  }
});

test.for(["iptables", "nftables"])(
  "in %s mode each kind of damage is named, with its Service alone",
  SLOW,
  async (mode) => {
    const { addNode, create, apply, kubectl, flags } = await useShapes();
    const node = await addNode(mode);
    // It meets the objects in its watch, where doctor lists them.
    const watch = node.start([
      node.binary,
      "watch",
      "--check-services",
      "--interval=1s",
      "--listen=127.0.0.1:9659",
      ...flags,
    ]);
    const metric = async (series) => sampleOf(await fetchFrom(node, "/metrics"), series);
    await expect.poll(() => metric("ledger_services_checked"), SOON).toBe(1);
    await create();
    await expect.poll(() => metric("ledger_services_checked"), SOON).toBe(SERVICES);
    expect(await node.doctor()).toMatchObject(HEALTHY);
    expect(eventsOf(watch).filter(({ event }) => event !== "start")).toEqual([]);

    // From here on kube-proxy hears of nothing, as when its watch is stuck.
    node.proxy.signal("SIGSTOP");
    await kubectl(["delete", "service", "single"]);
    await apply(sliceOf("unnamed", ["10.244.9.2"], { ports: [{ name: "", port: 81 }] }));
    await loseEndpoint(node, mode, "dual", "6");
    await loseLocalJump(node, mode, "draining-here");
    await damage(
      node,
      mode,
      mode === "iptables"
        ? /"default\/sticky:http -> 10.244.0.2.*--rcheck/
        : /^service-\w+-default\/sticky.* @affinity.*10.244.0.2/,
    );
    const faults = [
      /^service-drift: default\/draining-here port http\/tcp .*\(missing: 10.244.0.2:8080\)$/,
      /^service-drift: default\/dual port http\/tcp .*\((missing|unreachable): \[fd00:244:[\d:]+\]:8080\)$/,
      /^service-drift: default\/single no longer has 10.96.[\d.]+:80\/tcp.*\(left over: 10.244.9.2:8080\)$/,
      /^service-drift: default\/sticky port http\/tcp .*\(wrong affinity: 10.244.0.2:8080\)$/,
      /^service-drift: default\/unnamed port 80\/tcp .*\(left over: 10.244.0.2:81\)$/,
    ].map((pattern) => expect.stringMatching(pattern));
    expect(faultsIn(await node.doctor())).toEqual(faults);
    const logged = () =>
      eventsOf(watch).flatMap(({ event, code, reason }) => (event === "finding" ? `${code}: ${reason}` : []));
    await expect.poll(() => logged().sort(), SOON).toEqual(faults);
    await expect.poll(() => metric('ledger_findings{code="service-drift"}'), SOON).toBe(faults.length);

    expect((await node.json("explain", "30007", ...flags)).services).toMatchObject([
      {
        service: "default/draining-here",
        kind: "node port",
        verdict: "drifted",
        leadsTo: { outside: [], node: ["10.244.9.2:8080"] },
      },
    ]);
    for (const subject of ["plain", "default/plain", "10.96.1.1", "10.96.1.1:80"])
      expect((await node.ledger("explain", subject)).stdout).toMatch(
        /\nService default\/plain, at 10.96.1.1:80\/tcp.*\n +leads to 10.244.0.2:8080, 10.244.9.2:8080, 10.244.9.4:8080\n +not compared/,
      );

    await damage(node, mode, mode === "iptables" ? /^-A OUTPUT .*KUBE-SERVICES/ : /^nat-output jump services/);
    expect(faultsIn(await node.doctor())).toContainEqual(
      expect.stringMatching(/every Service is cut off.*(OUTPUT|nat-output) does not jump/),
    );
    expect((await node.ledger("explain", "plain")).stdout).toMatch(/broken: .*does not jump/);
  },
);

test("in a cluster so large that the comments vanish, a lost endpoint is still found", SLOW, async () => {
  const { addNode, apply } = await useShapes();
  const addresses = Array.from({ length: 1100 }, (_, index) => `10.244.${1 + (index >> 7)}.${1 + (index & 127)}`);
  const slices = [0, 1].map((half) =>
    sliceOf("large", addresses.slice(550 * half, 550 * (half + 1)), { name: `large-${half}` }),
  );
  await apply(serviceOf("large"), ...slices);
  const node = await addNode("iptables");
  expect(await node.rules()).not.toContain("default/large:http ->");
  expect(await node.doctor()).toMatchObject({ ...HEALTHY, servicesChecked: 2 });
  await damage(node, "iptables", /^-A KUBE-SEP.* 10.244.3.7:8080$/);
  expect(faultsIn(await node.doctor())).toEqual([
    "service-drift: default/large port http/tcp does not lead to its endpoints (missing: 10.244.3.7:8080)",
  ]);
});
