// `watch` skips the work of a round while nothing has changed. It must notice each fault all the same.

import { expect, test } from "vitest";
import { sleep } from "../../src/host/clock.ts";
import { useNode } from "../support/fixture.ts";
import { eventually } from "../support/processes.ts";
import { afterRounds, eventsOf, fetchFrom, LISTEN, SOON, sampleOf } from "../support/watch.ts";

async function watchedNode(options, interval) {
  const node = await useNode(options);
  const web = await node.startPod("web", { ports: [80], idle: true });
  node.cache(web);
  node.shim("iptables-restore", 'echo >>/run/listings; exec "$real" "$@"');
  const watch = node.start([node.binary, "watch", `--interval=${interval}`, LISTEN]);
  await eventually("it has swept", () => node.exists("/var/lib/cni/ledger/sweeps/node.json"));
  /** Whether it has run iptables while `act` lasted. */
  async function listsDuring(act) {
    const before = node.read("/run/listings");
    await act();
    return node.read("/run/listings") !== before;
  }
  return { node, web, watch, listsDuring };
}

const shell = (script) => (node, pod) =>
  node.must(["sh", "-ec", script.replaceAll("POD", pod.netns).replaceAll("VETH", pod.link)]);

/** The finding, what causes it, and what ends it. */
const FAULTS = {
  rule: ["blocked", shell("iptables -P FORWARD DROP"), shell("iptables -P FORWARD ACCEPT")],
  sysctl: ["blocked", ...[0, 1].map((value) => shell(`sysctl -w net.ipv4.ip_forward=${value}`))],
  route: ["blocked", ...["add", "del"].map((verb) => shell(`ip route ${verb} blackhole 10.42.0.2`))],
  link: ["blocked", shell("ip link set VETH nomaster"), shell("ip link set VETH master cni0")],
  process: ["unsure", (node, pod) => node.stopProcess(pod), (node, pod) => node.serve(pod, { idle: true })],
  file: ["bad-cache", shell("for file in /var/lib/cni/results/*; do : >$file; done"), () => undefined],
};

test.for([
  ["nft", Object.keys(FAULTS)],
  ["legacy", ["rule"]],
])("in %s mode a calm watch runs no program, and still notices each fault", async ([iptables, faults]) => {
  const { node, web, listsDuring } = await watchedNode({ iptables }, "200ms");
  // So that the filter table is there, and a packet's counters change beside the rules.
  await node.must(["iptables", "-A", "FORWARD", "-p", "udp"]);
  const countOf = async (code) => sampleOf(await fetchFrom(node, "/metrics"), `ledger_findings{code="${code}"}`);
  for (const name of faults) {
    const [code, cause, cure] = FAULTS[name];
    const isCalm = async () => !(await listsDuring(() => node.isSilent(80).then(() => afterRounds(node, 2))));
    await eventually(`it is calm before the ${name} changes`, isCalm, 90);
    expect(await countOf(code)).toBe(0);
    await cause(node, web);
    await expect.poll(() => countOf(code), { ...SOON, message: name }).toBe(1);
    await cure(node, web);
  }
});

test("an ordinary stop brings on no round, and one whose rules stay does", async () => {
  const { node, watch, listsDuring } = await watchedNode({}, "1h");
  const [clean, leaky] = [await node.startPod("clean", { ports: [81] }), await node.startPod("leaky", { ports: [82] })];
  await node.cni("DEL", clean, { skip: ["bridge"] });
  await node.cni("DEL", leaky, { only: ["ledger"] });
  expect(await listsDuring(() => node.kill(clean).then(() => sleep(3000)))).toBe(false);
  await node.kill(leaky);
  await expect
    .poll(() => eventsOf(watch).map(({ event, id }) => [event, id]), SOON)
    .toContainEqual(["remove", leaky.id]);
});
