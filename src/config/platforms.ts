// Where each platform keeps CNI. This is the last resort, for what no runtime tells and no ADD has recorded.

import { existsSync } from "node:fs";
import { attempt } from "../host/failure.ts";
import { readIfPresent } from "../host/files.ts";
import { configPathsIn } from "./conf-dir.ts";

export interface Platform {
  name: string;
  confDir: string;
  /** In order of preference. */
  binDirs: string[];
  /** A path that shows it, where its conf directory is the standard one. */
  marker?: string;
  /** Where it bundles an iptables that it always puts ahead of the host's. */
  ownTools?: string;
  /** Where it bundles one for a host that has none. */
  spareTools?: string[];
  /** It configures its runtime itself, so its directories are more than a guess. */
  ownsRuntime?: boolean;
}

const K3S = "/var/lib/rancher/k3s";
const K3S_TOOLS = [`${K3S}/data/current/bin`, `${K3S}/data/current/bin/aux`];
const MICROK8S = "/var/snap/microk8s/current";

const STANDARD: Platform = {
  name: "standard paths",
  confDir: "/etc/cni/net.d",
  binDirs: ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"],
};

// The specific come first: k3s, MicroK8s and OpenShift ignore whatever another installation left in /etc/cni/net.d.
export const PLATFORMS: Platform[] = [
  {
    name: "k3s",
    confDir: `${K3S}/agent/etc/cni/net.d`,
    binDirs: [`${K3S}/data/cni`, `${K3S}/data/current/bin`],
    spareTools: K3S_TOOLS,
    ownsRuntime: true,
  },
  {
    name: "MicroK8s",
    confDir: `${MICROK8S}/args/cni-network`,
    binDirs: [`${MICROK8S}/opt/cni/bin`],
    ownsRuntime: true,
  },
  { name: "OpenShift", confDir: "/etc/kubernetes/cni/net.d", binDirs: ["/var/lib/cni/bin"] },
  { ...STANDARD, name: "k3s without flannel", marker: `${K3S}/agent`, spareTools: K3S_TOOLS, ownsRuntime: true },
  { ...STANDARD, name: "k0s", marker: "/var/lib/k0s/bin", ownTools: "/var/lib/k0s/bin" },
  { ...STANDARD, name: "GKE", marker: "/home/kubernetes/bin", binDirs: ["/home/kubernetes/bin", ...STANDARD.binDirs] },
  { ...STANDARD, name: "kind", marker: "/kind/version", binDirs: ["/opt/cni/bin"] },
  STANDARD,
  { name: "Nomad", confDir: "/opt/cni/config", binDirs: ["/opt/cni/bin"] },
];

export function detectPlatform(): Platform {
  const possible = PLATFORMS.filter(({ marker }) => !marker || existsSync(marker));
  return (
    possible.find(({ confDir }) => configPathsIn(confDir).length > 0) ??
    possible.find(({ marker }) => marker) ??
    STANDARD
  );
}

const PODMAN_CONFIG = "/etc/containers/containers.conf";

/** For a node on which no runtime answers: why one may look for its plugins where this table does not. */
export function signOfOtherDirs(): string | undefined {
  const marker = ["/var/lib/kubelet", "/etc/crio"].find(existsSync);
  if (marker) return `${marker} shows a Kubernetes node, but no runtime answers for this conf directory`;
  const podman = attempt(() => readIfPresent(PODMAN_CONFIG) ?? "");
  return podman.ok && /^\s*cni_plugin_dirs\s*=/m.test(podman.value)
    ? `${PODMAN_CONFIG} sets cni_plugin_dirs`
    : undefined;
}
