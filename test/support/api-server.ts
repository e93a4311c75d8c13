// A real etcd and kube-apiserver in a node of their own. Nothing routes to it, so all share one token.

import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { makeCertificate } from "./fake-api.ts";
import { useNode } from "./fixture.ts";
import { newId } from "./pods.ts";
import { eventually, run, succeed } from "./processes.ts";

const API_ADDRESS = "10.88.6.1";
export const POD_CIDR = "10.244.0.0/16";
export const SERVICE_CIDR = "10.96.0.0/16";

/** With no controller, so objects stay as a test writes them. */
export async function useApiServer(serviceCidrs = SERVICE_CIDR) {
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
    apiVersion: "v1",
    kind: "Config",
    "current-context": "test",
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

  const [policy, audit] = ["audit-policy.json", "audit.jsonl"].map((name) => join(node.dir, name));
  const rules = [{ level: "Metadata", users: ["system:serviceaccount:kube-system:ledger"] }];
  writeFileSync(policy, JSON.stringify({ apiVersion: "audit.k8s.io/v1", kind: "Policy", rules }));
  /** What ledger's pods have asked for, as `list nodes`. */
  const requestsOfLedger = () =>
    readFileSync(audit, "utf8")
      .split("\n")
      .slice(0, -1)
      .map((line) => JSON.parse(line))
      .flatMap(({ stage, verb, objectRef }) => (stage === "RequestReceived" ? `${verb} ${objectRef.resource}` : []));

  daemon("etcd", { "data-dir": "/dev/shm/etcd" });
  daemon("kube-apiserver", {
    "etcd-servers": "http://127.0.0.1:2379",
    "advertise-address": API_ADDRESS,
    "service-cluster-ip-range": serviceCidrs,
    "tls-cert-file": certificate,
    "tls-private-key-file": key,
    "token-auth-file": tokens,
    "audit-policy-file": policy,
    "audit-log-path": audit,
    "authorization-mode": "RBAC",
    "allow-privileged": true,
    "kubelet-preferred-address-types": "InternalIP",
    "service-account-issuer": "test",
    "service-account-key-file": certificate,
    "service-account-signing-key-file": key,
  });
  await eventually("the API server is ready", () => kubectl(["get", "--raw", "/readyz"]), 180);

  const list = (items) => ({ input: JSON.stringify({ apiVersion: "v1", kind: "List", items }) });
  const apply = (...items) => kubectl(["apply", "--validate=false", "--filename=-"], list(items));
  let joined = 0;
  /** Cables another node to it, and gives that a name and an address. */
  async function connect(other) {
    const name = `worker-${++joined}`;
    const address = `10.88.6.1${joined}`;
    const cable = `link add ${name} up master lan type veth peer name lan netns ${other.pid}\n`;
    await succeed(run(["nsenter", "--target", node.pid, "--net", "ip", "-batch", "-"], { input: cable }));
    await other.must(["ip", "-batch", "-"], {
      input: `address add ${address}/24 dev lan\nlink set lan up\nroute add ${SERVICE_CIDR} dev lan\n`,
    });
    return Object.assign(other, { name, address });
  }
  return { node, kubeconfig, daemon, kubectl, helm, apply, connect, certificate, token, requestsOfLedger };
}
