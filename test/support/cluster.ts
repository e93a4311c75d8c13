// A real Kubernetes cluster: a control plane in one node, and a worker in another for each kube-proxy mode.
// Nothing routes to it, so all share one token.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { startContainerd } from "./containerd.ts";
import { makeCertificate } from "./fake-api.ts";
import { useNode } from "./fixture.ts";
import { BUSYBOX, webServer } from "./image.ts";
import { startKubeProxy } from "./kube-proxy.ts";
import { startKubelet } from "./kubelet.ts";
import { CONFLIST } from "./node.ts";
import { conflistWith, newId } from "./pods.ts";
import { eventually, run, succeed } from "./processes.ts";

const [API_ADDRESS, POD_CIDR, SERVICE_CIDR] = ["10.88.6.1", "10.244.0.0/16", "10.96.0.0/16"];

async function startControlPlane() {
  const node = await useNode({ installed: false });
  await node.must(["ip", "-batch", "-"], {
    input: `link add lan type bridge\naddress add ${API_ADDRESS}/24 dev lan\nlink set lan up\n`,
  });
  const [key, certificate, tokens, kubeconfig] = ["api.key", "api.crt", "tokens.csv", "kubeconfig"].map((name) =>
    join(node.dir, name),
  );
  await makeCertificate(node, key, certificate, [API_ADDRESS, "10.96.0.1"]);
  const token = newId();
  writeFileSync(tokens, `${token},admin,admin,system:masters\n`);
  const config = {
    ...{ apiVersion: "v1", kind: "Config", "current-context": "test" },
    contexts: [{ name: "test", context: { cluster: "test", user: "admin" } }],
    clusters: [
      { name: "test", cluster: { server: `https://${API_ADDRESS}:6443`, "certificate-authority": certificate } },
    ],
    users: [{ name: "admin", user: { token } }],
  };
  writeFileSync(kubeconfig, JSON.stringify(config));
  const daemon = (name, flags) =>
    node.start([name, ...Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`)]);
  const kubectl = (args, options) => node.must(["kubectl", "--kubeconfig", kubeconfig, ...args], options);
  const helm = (...args) => node.run(["helm", "--kubeconfig", kubeconfig, ...args]);

  daemon("etcd", { "data-dir": "/dev/shm/etcd" });
  daemon("kube-apiserver", {
    ...{
      "etcd-servers": "http://127.0.0.1:2379",
      "advertise-address": API_ADDRESS,
      "service-cluster-ip-range": SERVICE_CIDR,
    },
    ...{
      "tls-cert-file": certificate,
      "tls-private-key-file": key,
      "token-auth-file": tokens,
      "authorization-mode": "RBAC",
      "allow-privileged": true,
      "kubelet-preferred-address-types": "InternalIP",
    },
    ...{
      "service-account-issuer": "test",
      "service-account-key-file": certificate,
      "service-account-signing-key-file": key,
    },
  });
  await eventually("the API server is ready", () => kubectl(["get", "--raw", "/readyz"]), 180);
  const single = { kubeconfig, "leader-elect": false, "secure-port": 0 };
  daemon("kube-scheduler", single);
  daemon("kube-controller-manager", {
    ...{ ...single, "allocate-node-cidrs": true, "cluster-cidr": POD_CIDR, "service-cluster-ip-range": SERVICE_CIDR },
    ...{
      "service-account-private-key-file": key,
      "root-ca-file": certificate,
      "flex-volume-plugin-dir": "/var/lib/flex",
    },
  });
  return { node, kubeconfig, kubectl, helm, certificate, token };
}

async function joinWorker({ node: plane, kubeconfig, kubectl }, mode, number, installed) {
  const [name, address] = [`worker-${number}`, `10.88.6.1${number}`];
  const node = await useNode({ containers: true, installed });
  node.remove(CONFLIST);
  const cable = `link add ${name} up master lan type veth peer name lan netns ${node.pid}\n`;
  await succeed(run(["nsenter", "--target", plane.pid, "--net", "ip", "-batch", "-"], { input: cable }));
  await node.must(["ip", "-batch", "-"], {
    input: `address add ${address}/24 dev lan\nlink set lan up\nroute add ${SERVICE_CIDR} dev lan\n`,
  });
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
  node.setConflist(conflistWith({ subnet: podCidr, installed }));
  const proxy = await startKubeProxy(node, { kubeconfig, name, mode, clusterCIDR: POD_CIDR });
  return Object.assign(node, { name, address, podCidr, mode, containerd, kubelet, proxy });
}

/** It ends with the current test. */
export async function useCluster({ modes = ["iptables", "nftables"], installed = true } = {}) {
  const plane = await startControlPlane();
  const workers = await Promise.all(modes.map((mode, index) => joinWorker(plane, mode, index + 1, installed)));
  for (const worker of workers)
    for (const other of workers.filter((each) => each !== worker))
      await worker.must(["ip", "route", "add", other.podCidr, "via", other.address]);
  const apply = (...items) =>
    plane.kubectl(["apply", "--filename=-"], { input: JSON.stringify({ apiVersion: "v1", kind: "List", items }) });
  return { ...plane, workers, apply };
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
  ...{ apiVersion: "v1", kind: "Service", metadata: { name } },
  spec: { type: "NodePort", externalTrafficPolicy: "Local", selector: { app: name }, ports: [{ port: 80, nodePort }] },
});
