// Many pods' rules at once, in portmap's own shape, for sizes at which running portmap would take minutes.
import { chainOf, newId } from "./pods.ts";

/** Pods at addresses that nothing holds. */
export function absentPods(amount, firstPort = 10_000) {
  return Array.from({ length: amount }, (_, index) => ({
    ...{ id: newId(), name: `absent-${index}`, netns: "", network: "cbr0" },
    ...{ address: `10.50.${index >> 8}.${index & 255}`, ports: [firstPort + index] },
  }));
}

export function restoreInputFor(pods) {
  const lines = pods.flatMap((pod) => {
    const [chain, [port]] = [chainOf(pod), pod.ports];
    const match = `-p tcp -m tcp --dport ${port}`;
    return [
      `-N ${chain}`,
      `-A ${chain} -s 10.50.0.0/16 ${match} -j CNI-HOSTPORT-SETMARK`,
      `-A ${chain} -s 127.0.0.1/32 ${match} -j CNI-HOSTPORT-SETMARK`,
      `-A ${chain} ${match} -j DNAT --to-destination ${pod.address}:80`,
      `-A CNI-HOSTPORT-DNAT -p tcp -m comment --comment "dnat name: \\"cbr0\\" id: \\"${pod.id}\\"" -m multiport --dports ${port} -j ${chain}`,
    ];
  });
  return `*nat\n${lines.join("\n")}\nCOMMIT\n`;
}

/** A listing first spares iptables-nft quadratic time on a huge batch. */
export const litter = (node, pods) =>
  node.must(["iptables-restore", "--noflush", "--wait"], {
    input: restoreInputFor(pods).replace("\n", pods.length > 1000 ? "\n-S\n" : "\n"),
  });
