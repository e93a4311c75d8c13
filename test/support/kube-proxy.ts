import { eventually } from "./processes.ts";

/** The other options are keys of its configuration. Resolves once it has written its rules. */
export async function startKubeProxy(node, { kubeconfig, name, program = "kube-proxy", ...keys }) {
  // With any other `conntrack`, kube-proxy would resize the whole machine's table.
  const conntrack = { maxPerCore: 0, min: 0, tcpEstablishedTimeout: "0s", tcpCloseWaitTimeout: "0s" };
  const config = {
    ...{ apiVersion: "kubeproxy.config.k8s.io/v1alpha1", kind: "KubeProxyConfiguration" },
    ...{ clientConnection: { kubeconfig }, hostnameOverride: name, nodePortAddresses: ["0.0.0.0/0", "::/0"] },
    ...{ oomScoreAdj: 0, conntrack, ...keys },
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
