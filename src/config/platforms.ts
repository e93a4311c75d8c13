// Where each platform keeps CNI. This table is the last resort, used when no runtime reports the directories and no ADD
// has recorded them.

import { existsSync } from "node:fs";
import { attempt } from "../host/failure.ts";
import { readIfPresent } from "../host/files.ts";
import { configPathsIn } from "./conf-dir.ts";

export interface Platform {
  name: string;
  confDir: string;
  /** In order of preference. */
  binDirs: string[];
  /** A path that identifies a platform whose conf directory is the standard one. */
  marker?: string;
  /** The directory of a bundled iptables that the platform always prefers to the host's. */
  ownTools?: string;
  /** The directories of a bundled iptables that the platform uses only if the host has none. */
  spareTools?: string[];
  /** The platform configures its own runtime, so these directories are certain. */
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

// Specific platforms come first, because k3s, MicroK8s and OpenShift ignore what another installation left in
// /etc/cni/net.d.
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

/**
 * For a node on which no runtime answers: a reason to think that its plugins are in directories that this table lacks.
 */
export function whyOtherDirsLikely(): string | undefined {
  const marker = ["/var/lib/kubelet", "/etc/crio"].find(existsSync);
  if (marker) return `${marker} shows a Kubernetes node, but no runtime answers for this conf directory`;
  const podman = attempt(() => readIfPresent(PODMAN_CONFIG) ?? "");
  return podman.ok && /^\s*cni_plugin_dirs\s*=/m.test(podman.value)
    ? `${PODMAN_CONFIG} sets cni_plugin_dirs`
    : undefined;
}
