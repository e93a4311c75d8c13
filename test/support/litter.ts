// Many pods' rules at once, in portmap's own shape, for sizes at which running portmap would take minutes.
import { inBlocks } from "../../src/host/collections.ts";
import { chainOf, newId } from "./pods.ts";

/** Pods at addresses that nothing holds. */
export function absentPods(amount, firstPort = 10_000) {
  return Array.from({ length: amount }, (_, index) => ({
    id: newId(),
    name: `absent-${index}`,
    netns: "",
    network: "cbr0",
    address: `10.50.${index >> 8}.${index & 255}`,
    ports: [firstPort + index],
  }));
}

export function restoreInputFor(pods) {
  const lines = pods.flatMap((pod) => {
    const { protocol = "tcp", ports } = pod;
    const chain = chainOf(pod);
    const comment = `-m comment --comment "dnat name: \\"cbr0\\" id: \\"${pod.id}\\""`;
    return [
      `-N ${chain}`,
      ...ports
        .map((port) => `-p ${protocol} -m ${protocol} --dport ${port}`)
        .flatMap((match) => [
          `-A ${chain} -s 10.50.0.0/16 ${match} -j CNI-HOSTPORT-SETMARK`,
          `-A ${chain} -s 127.0.0.1/32 ${match} -j CNI-HOSTPORT-SETMARK`,
          `-A ${chain} ${match} -j DNAT --to-destination ${pod.address}:${pod.containerPort ?? 80}`,
        ]),
      ...inBlocks(ports, 15).map(
        (some) => `-A CNI-HOSTPORT-DNAT -p ${protocol} ${comment} -m multiport --dports ${some} -j ${chain}`,
      ),
    ];
  });
  return `*nat\n${lines.join("\n")}\nCOMMIT\n`;
}

/** A listing first spares iptables-nft quadratic time on a huge batch. */
export const litter = (node, pods) =>
  node.must(["iptables-restore", "--noflush", "--wait"], {
    input: restoreInputFor(pods).replace("\n", pods.length > 1000 ? "\n-S\n" : "\n"),
  });
