// What `watch` costs a node. The rows are as those of scenarios.ts.

import { readFileSync } from "node:fs";
import { deadlineIn, sleep } from "../../src/host/clock.ts";
import { addServices, hookServices, kubeProxyRules } from "../support/services.ts";
import { LISTEN } from "../support/watch.ts";
import { fillNode, withNode } from "./bench-node.ts";

/** At rest it takes in one full round, which comes every ten minutes, and none of those that follow its start. */
const SECONDS = { toSettle: 200, atRest: 630, underChurn: 120 };
const TICKS_PER_SECOND = 100;
const [SERVICES, ENDPOINTS, FLOWS] = [1500, 14_000, 100_000];

/** With that of the children that it has waited for. */
function cpuSecondsOf(pid) {
  const fields = readFileSync(`/proc/${pid}/stat`, "utf8").replace(/.*\) /, "").split(" ");
  return fields.slice(11, 15).reduce((sum, ticks) => sum + Number(ticks), 0) / TICKS_PER_SECOND;
}

const SEND_FLOWS = `
  const socket = require("node:dgram").createSocket("udp4");
  const send = (flow) => socket.send("", 1024 + (flow % 50_000), "127.0.1." + (1 + Math.floor(flow / 50_000)), () =>
    flow + 1 < ${FLOWS} ? send(flow + 1) : socket.close());
  send(0);`;

/** Fills the node as one in a large cluster. Returns a function that does what kube-proxy does when an endpoint changes. */
export async function busyNode(node) {
  await fillNode(node);
  await addServices(node, SERVICES, ENDPOINTS);
  await hookServices(node);
  const withoutVeth =
    "ip netns add vm; ip -n vm link add br0 up type bridge; ip -n vm address add 198.51.100.1/24 dev br0";
  await node.must(["sh", "-ec", `${withoutVeth}; sysctl -w net.netfilter.nf_conntrack_udp_timeout=3600`]);
  await node.must([process.execPath, "-e", SEND_FLOWS]);
  if (Number(await node.must(["conntrack", "-C"])) < FLOWS) throw new Error("the flows are not tracked");

  // A partial sync rewrites KUBE-SERVICES whole, and the chains of the Services that changed.
  const shared = kubeProxyRules(SERVICES, ENDPOINTS).filter((line) => line.startsWith("-A KUBE-SERVICES "));
  let syncs = 0;
  return () => {
    const endpoint = `-A KUBE-SEP-0 -p tcp -j DNAT --to-destination 10.60.0.1:${1024 + syncs++}`;
    const lines = ["*nat", "-S", ":KUBE-SERVICES - [0:0]", ":KUBE-SEP-0 - [0:0]", ...shared, endpoint, "COMMIT\n"];
    return node.must(["sh", "-c", "iptables-restore --noflush --wait >/dev/null"], { input: lines.join("\n") });
  };
}

export const watchCpu = (variant) =>
  withNode(variant, async (node) => {
    const syncProxy = await busyNode(node);
    const watch = node.start([node.binary, "watch", "--keep-installed", "--repair", LISTEN]);
    await sleep(SECONDS.toSettle * 1000);
    const pid = node.signal(watch, 0);
    /** Calls `act` again and again, at most every 2 s. */
    async function percentOfCore(seconds, act) {
      const [before, began] = [cpuSecondsOf(pid), performance.now()];
      for (const end = deadlineIn(seconds * 1000); end() > 0; ) await Promise.all([act(), sleep(2000)]);
      return (100 * (cpuSecondsOf(pid) - before)) / ((performance.now() - began) / 1000);
    }
    const atRest = await percentOfCore(SECONDS.atRest, () => Promise.all([syncProxy(), sleep(5000)]));
    const underChurn = await percentOfCore(SECONDS.underChurn, async () => {
      const pod = await node.startPod("passing", { ports: [80], idle: true });
      await sleep(500);
      await node.cni("DEL", pod);
      await node.kill(pod);
    });
    if (/"event":"(error|finding)"/.test(watch.output.stdout)) throw new Error(watch.output.stdout);
    return [
      ["% of a core: watch beside kube-proxy, with its children", atRest, "the limit", 0.5, 1],
      ["% of a core: the same, with a pod started and stopped every 2 s", underChurn, "the limit", 3, 1],
    ];
  });
