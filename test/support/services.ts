import { serviceOf, sliceOf } from "./service-shapes.ts";

/** Services of one port, among which the endpoints are spread evenly. */
function* planOf(services, endpoints) {
  for (let service = 0, first = 0; service < services; service++) {
    const amount = Math.ceil((endpoints - first) / (services - service));
    const pods = Array.from({ length: amount }, (_, index) => first + index).map((number) => ({
      number,
      address: `10.${60 + (number >> 16)}.${(number >> 8) & 255}.${number & 255}`,
    }));
    yield { number: service, name: `service-${service}`, address: `10.96.${service >> 8}.${service & 255}`, pods };
    first += amount;
  }
}

/** As kube-proxy's iptables mode writes them: three rules for each service, and three for each endpoint. */
export function kubeProxyRules(services, endpoints) {
  const lines = ["-N KUBE-SERVICES", "-N KUBE-MARK-MASQ"];
  for (const { number, name, address, pods } of planOf(services, endpoints)) {
    const chain = `KUBE-SVC-${number}`;
    const comment = `-m comment --comment "default/${name}"`;
    const match = `-d ${address}/32 -p tcp ${comment} -m tcp --dport 80`;
    lines.push(
      `-N ${chain}`,
      `-A KUBE-SERVICES ${match} -j ${chain}`,
      `-A KUBE-SERVICES ! -s 10.42.0.0/16 ${match} -j KUBE-MARK-MASQ`,
      `-A ${chain} ! -s 10.42.0.0/16 ${match} -j KUBE-MARK-MASQ`,
    );
    for (const [index, pod] of pods.entries()) {
      const target = `KUBE-SEP-${pod.number}`;
      lines.push(
        `-N ${target}`,
        `-A ${chain} ${comment} -m statistic --mode random --probability ${1 / (pods.length - index)} -j ${target}`,
        `-A ${target} -s ${pod.address}/32 ${comment} -j KUBE-MARK-MASQ`,
        `-A ${target} -p tcp ${comment} -m tcp -j DNAT --to-destination ${pod.address}:8080`,
      );
    }
  }
  return lines;
}

/** What the API would hold for those rules, with the fields that a controller adds. */
export function objectsFor(services, endpoints) {
  const plan = [...planOf(services, endpoints)];
  const endpointOf = ({ number, address }) => ({
    address,
    nodeName: `node-${number % 300}`,
    conditions: { ready: true, serving: true, terminating: false },
    targetRef: { kind: "Pod", namespace: "default", name: `workload-7d9c8b6f5-${number}`, uid: crypto.randomUUID() },
  });
  return {
    services: plan.map(({ name, address }) => serviceOf(name, { clusterIP: address })),
    endpointslices: plan.map(({ name, pods }) => sliceOf(name, pods.map(endpointOf))),
  };
}

export const hookServices = (node) =>
  node.must(["iptables-restore", "--noflush"], {
    input: "*nat\n-A PREROUTING -j KUBE-SERVICES\n-A OUTPUT -j KUBE-SERVICES\nCOMMIT\n",
  });

/** By replacing the whole table, since adding this many chains to it takes quadratic time. */
export async function addServices(node, services, endpoints) {
  const present = (await node.must(["iptables", "-t", "nat", "-S"])).trim().split("\n");
  const lines = [...present, ...kubeProxyRules(services, endpoints)];
  const chains = lines.flatMap((line) => (line.startsWith("-N ") ? `:${line.slice(3)} - [0:0]` : [])).sort();
  const input = ["*nat", ...chains, ...lines.filter((line) => line.startsWith("-A ")), "COMMIT\n"].join("\n");
  await node.must(["iptables-restore"], { input });
}
