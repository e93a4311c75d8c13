// Nodes on which pods have thousands of ports.

import { litter } from "./litter.ts";
import { within } from "./pods.ts";

export const NFTABLES = { suite: "sid", portmap: { backend: "nftables" } };

export const FIRST_PORT = 10_000;

/**
 * A running pod that no ADD of ledger's has seen, with `amount` ports that lead to its port 80. In iptables its rules are
 * written in one batch, since portmap would take minutes, so portmap's shared chains must exist.
 */
export async function podWithRange(node, name, amount, { first = FIRST_PORT, idle = true } = {}) {
  const ports = Array.from({ length: amount }, (_, index) => first + index);
  const pod = await node.sandbox(name, { ports: ports.map((port) => `${port}:80`) });
  const isNative = node.conflist.plugins.some(({ backend }) => backend === "nftables");
  await node.cni("ADD", pod, { only: isNative ? ["bridge", "portmap"] : ["bridge"] });
  if (!isNative) await litter(node, [{ ...pod, ports }]);
  await node.serve(pod, { idle });
  return pod;
}

/** Gives ledger its ADD, with time enough for any number of ports. */
export const record = (node, pod) => node.cni("ADD", pod, { only: ["ledger"], ...within(60) });
