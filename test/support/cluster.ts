// A real Kubernetes cluster: a control plane in one node, and a worker in another for each kube-proxy mode.

import { join } from "node:path";
import { POD_CIDR, SERVICE_CIDR, useApiServer } from "./api-server.ts";
import { startContainerd } from "./containerd.ts";
import { useNode } from "./fixture.ts";
import { BUSYBOX, webServer } from "./image.ts";
import { startKubeProxy } from "./kube-proxy.ts";
import { startKubelet } from "./kubelet.ts";
import { CONFLIST } from "./node.ts";
import { conflistWith } from "./pods.ts";
import { eventually } from "./processes.ts";

async function startControlPlane() {
  const plane = await useApiServer();
  const { daemon, kubeconfig, node } = plane;
  const [key, certificate] = ["api.key", "api.crt"].map((name) => join(node.dir, name));
  const single = { kubeconfig, "leader-elect": false, "secure-port": 0 };
  daemon("kube-scheduler", single);
  daemon("kube-controller-manager", {
    ...single,
    "allocate-node-cidrs": true,
    "cluster-cidr": POD_CIDR,
    "service-cluster-ip-range": SERVICE_CIDR,
    "service-account-private-key-file": key,
    "root-ca-file": certificate,
    "flex-volume-plugin-dir": "/var/lib/flex",
  });
  return plane;
}

async function joinWorker({ kubeconfig, kubectl }, node, mode, chain) {
  const { name, address } = node;
  node.remove(CONFLIST);
  const containerd = await startContainerd(node);
  const kubelet = startKubelet(node, {
    address,
    serves: true,
    flags: ["--kubeconfig", kubeconfig, "--hostname-override", name],
  });
  const podCidr = await eventually(
    "its Node has a podCIDR",
    () => kubectl(["get", "node", name, "--output=jsonpath={.spec.podCIDR}"]),
    120,
  );
  node.setConflist(conflistWith({ subnet: podCidr, ...chain }));
  const launchProxy = (keys) => startKubeProxy(node, { kubeconfig, name, mode, clusterCIDR: POD_CIDR, ...keys });
  let proxy = await launchProxy();
  async function restartProxy(keys) {
    await proxy.stop();
    proxy = await launchProxy(keys);
  }
  return Object.assign(node, { podCidr, mode, containerd, kubelet, restartProxy });
}

/** It ends with the current test. `bridge` adds keys to that entry of the conflist. */
export async function useCluster({ modes = ["iptables", "nftables"], installed = true, bridge } = {}) {
  const plane = await startControlPlane();
  const nodes = [];
  for (const _ of modes) nodes.push(await plane.connect(await useNode({ containers: true, installed })));
  const workers = await Promise.all(
    modes.map((mode, index) => joinWorker(plane, nodes[index], mode, { installed, bridge })),
  );
  for (const worker of workers)
    for (const other of workers.filter((each) => each !== worker))
      await worker.must(["ip", "route", "add", other.podCidr, "via", other.address]);
  return { ...plane, workers };
}

/** A web server that answers with its name, on every worker. */
export function webDaemonSet(name, hostPort) {
  const container = {
    name,
    image: BUSYBOX,
    imagePullPolicy: "Never",
    command: webServer(name),
    ports: [{ containerPort: 80, hostPort }],
  };
  const template = {
    metadata: { labels: { app: name } },
    spec: { terminationGracePeriodSeconds: 1, containers: [container] },
  };
  return {
    apiVersion: "apps/v1",
    kind: "DaemonSet",
    metadata: { name },
    spec: { selector: { matchLabels: { app: name } }, template },
  };
}

export const nodePortService = (name, nodePort) => ({
  apiVersion: "v1",
  kind: "Service",
  metadata: { name },
  spec: { type: "NodePort", externalTrafficPolicy: "Local", selector: { app: name }, ports: [{ port: 80, nodePort }] },
});
