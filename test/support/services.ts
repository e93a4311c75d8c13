/** As kube-proxy's iptables mode writes them: three rules for each service, and three for each endpoint. */
export function kubeProxyRules(services, endpoints) {
  const lines = ["-N KUBE-SERVICES", "-N KUBE-MARK-MASQ"];
  for (let service = 0, endpoint = 0; service < services; service++) {
    const [chain, address] = [`KUBE-SVC-${service}`, `10.96.${service >> 8}.${service & 255}/32`];
    const comment = `-m comment --comment "default/service-${service}"`;
    const match = `-d ${address} -p tcp ${comment} -m tcp --dport 80`;
    lines.push(
      `-N ${chain}`,
      `-A KUBE-SERVICES ${match} -j ${chain}`,
      `-A KUBE-SERVICES ! -s 10.42.0.0/16 ${match} -j KUBE-MARK-MASQ`,
      `-A ${chain} ! -s 10.42.0.0/16 ${match} -j KUBE-MARK-MASQ`,
    );
    for (let left = Math.ceil((endpoints - endpoint) / (services - service)); left > 0; left--, endpoint++) {
      const [target, pod] = [
        `KUBE-SEP-${endpoint}`,
        `10.${60 + (endpoint >> 16)}.${(endpoint >> 8) & 255}.${endpoint & 255}`,
      ];
      lines.push(
        `-N ${target}`,
        `-A ${chain} ${comment} -m statistic --mode random --probability ${1 / left} -j ${target}`,
        `-A ${target} -s ${pod}/32 ${comment} -j KUBE-MARK-MASQ`,
        `-A ${target} -p tcp ${comment} -m tcp -j DNAT --to-destination ${pod}:80`,
      );
    }
  }
  return lines;
}

/** By replacing the whole table, since adding this many chains to it takes quadratic time. */
export async function addServices(node, services, endpoints) {
  const present = (await node.must(["iptables", "-t", "nat", "-S"])).trim().split("\n");
  const lines = [...present, ...kubeProxyRules(services, endpoints)];
  const chains = lines.flatMap((line) => (line.startsWith("-N ") ? `:${line.slice(3)} - [0:0]` : [])).sort();
  const input = ["*nat", ...chains, ...lines.filter((line) => line.startsWith("-A ")), "COMMIT\n"].join("\n");
  await node.must(["iptables-restore"], { input });
}
