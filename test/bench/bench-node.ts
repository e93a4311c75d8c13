import { join } from "node:path";
import { startNode } from "../support/node.ts";

export const median = (values) => values.toSorted((a, b) => a - b)[values.length >> 1];

/** Lends `use` a node with a stopwatch, and with portmap's shared chains in place. */
export async function withNode(variant, use) {
  const node = await startNode(variant);
  const stopwatch = node.start([process.execPath, join(import.meta.dirname, "stopwatch.mjs")], { readsLines: true });
  node.time = async (call) => {
    stopwatch.child.stdin.write(`${JSON.stringify(call)}\n`);
    const result = JSON.parse(await stopwatch.line());
    if (result.status !== 0) throw new Error(`${call.command} failed: ${result.stdout}${result.stderr}`);
    return result;
  };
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

/** 1,500 services with 14,000 endpoints, as kube-proxy's iptables mode writes them: 46,500 rules. */
export function kubeProxyRules() {
  const lines = ["-N KUBE-SERVICES", "-N KUBE-MARK-MASQ"];
  for (let service = 0, endpoint = 0; service < 1500; service++) {
    const [chain, address] = [`KUBE-SVC-${service}`, `10.96.${service >> 8}.${service & 255}/32`];
    const comment = `-m comment --comment "default/service-${service}"`;
    const match = `-d ${address} -p tcp ${comment} -m tcp --dport 80`;
    lines.push(
      `-N ${chain}`,
      `-A KUBE-SERVICES ${match} -j ${chain}`,
      `-A KUBE-SERVICES ! -s 10.42.0.0/16 ${match} -j KUBE-MARK-MASQ`,
    );
    lines.push(`-A ${chain} ! -s 10.42.0.0/16 ${match} -j KUBE-MARK-MASQ`);
    for (let left = service < 500 ? 10 : 9; left > 0; left--, endpoint++) {
      const [target, pod] = [`KUBE-SEP-${endpoint}`, `10.60.${endpoint >> 8}.${endpoint & 255}`];
      lines.push(
        `-N ${target}`,
        `-A ${chain} ${comment} -m statistic --mode random --probability ${1 / left} -j ${target}`,
      );
      lines.push(`-A ${target} -s ${pod}/32 ${comment} -j KUBE-MARK-MASQ`);
      lines.push(`-A ${target} -p tcp ${comment} -m tcp -j DNAT --to-destination ${pod}:80`);
    }
  }
  return `*nat\n${lines.join("\n")}\nCOMMIT\n`;
}
