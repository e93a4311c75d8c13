import { eventually } from "./processes.ts";

/** The other options are keys of its configuration. Resolves once it has written its rules. */
export async function startKubeProxy(node, { kubeconfig, name, program = "kube-proxy", ...keys }) {
  // With any other `conntrack`, kube-proxy would resize the whole machine's table.
  const conntrack = { maxPerCore: 0, min: 0, tcpEstablishedTimeout: "0s", tcpCloseWaitTimeout: "0s" };
  const config = {
    apiVersion: "kubeproxy.config.k8s.io/v1alpha1",
    kind: "KubeProxyConfiguration",
    clientConnection: { kubeconfig },
    hostnameOverride: name,
    nodePortAddresses: ["0.0.0.0/0", "::/0"],
    oomScoreAdj: 0,
    conntrack,
    ...keys,
  };
  node.write("/run/kube-proxy.json", JSON.stringify(config));
  const daemon = node.start([program, "--config=/run/kube-proxy.json"]);
  const hasSynced = async () =>
    /^kubeproxy_sync_proxy_rules_last_timestamp_seconds\S* [1-9]/m.test(
      await node.must(["busybox", "wget", "-qO-", "http://127.0.0.1:10249/metrics"]),
    );
  await eventually("kube-proxy has written its rules", hasSynced, 90).catch((error) => {
    throw new Error(`${error.message}\n${daemon.output.stderr}`);
  });
  return {
    signal: (signal) => node.signal(daemon, signal),
    async stop() {
      node.signal(daemon, "SIGKILL");
      await daemon.exited;
    },
  };
}

/** Takes the rule that matches out of one of kube-proxy's chains, or in nftables has `rewrite` change it. */
export async function damage(node, mode, pattern, rewrite, family = "") {
  if (mode === "iptables") {
    const lines = (await node.must([`ip${family}tables-save`, "-t", "nat"])).split("\n");
    const rule = lines.find((line) => pattern.test(line));
    const [, chain] = rule.split(" ");
    // By number, since iptables does not always know its own text for a rule.
    const number = lines.filter((line) => line.startsWith(`-A ${chain} `)).indexOf(rule) + 1;
    const input = `*nat\n-D ${chain} ${number}\nCOMMIT\n`;
    return node.must([`ip${family}tables-restore`, "--noflush"], { input });
  }
  const table = `ip${family} kube-proxy`;
  let chain;
  for (const line of (await node.must(["nft", "-a", "list", "table", ...table.split(" ")])).split("\n")) {
    chain = /^\tchain (\S+)/.exec(line)?.[1] ?? chain;
    const [, rule, handle] = /^\t\t(.*) # handle (\d+)$/.exec(line) ?? [];
    if (!rule || !pattern.test(`${chain} ${rule}`)) continue;
    const place = `rule ${table} ${chain} handle ${handle}`;
    return node.must(["nft", "-f", "-"], {
      input: rewrite ? `replace ${place} ${rewrite(rule)}\n` : `delete ${place}\n`,
    });
  }
  throw new Error(`no rule matches ${pattern}`);
}

/** The Service loses one of its endpoints, as in kubernetes#121362. */
export const loseEndpoint = (node, mode, service, family) =>
  mode === "iptables"
    ? damage(node, mode, new RegExp(`^-A KUBE-SVC.*"default/${service}:http -> .*statistic`), undefined, family)
    : damage(
        node,
        mode,
        new RegExp(`^service-\\w+-default/${service}/tcp/http numgen`),
        (rule) => {
          const kept = rule.match(/goto [^\s,]+/g).slice(1);
          return `numgen random mod ${kept.length} vmap { ${kept.map((jump, index) => `${index} : ${jump}`)} }`;
        },
        family,
      );

/** Or the jump to its local chain. */
export async function loseLocalJump(node, mode, service) {
  if (mode === "nftables")
    return damage(node, mode, new RegExp(`^external-\\w+-default/${service}/tcp/http goto local-`));
  const [, chain] = new RegExp(`^-A (KUBE-EXT-\\w+) .* for default/${service}:http `, "m").exec(await node.rules());
  return damage(node, mode, new RegExp(`^-A ${chain} -j KUBE-SVL`));
}
