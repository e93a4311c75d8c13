import { existsSync } from "node:fs";
import { namesIn } from "../host/files.ts";

export interface Platform {
  name: string;
  confDir: string;
  /** In order of preference. */
  binDirs: string[];
  /** Where it bundles its own iptables. */
  toolDirs?: string[];
}

const K3S = "/var/lib/rancher/k3s";
const MICROK8S = "/var/snap/microk8s/current";

const STANDARD: Platform = {
  name: "standard paths",
  confDir: "/etc/cni/net.d",
  binDirs: ["/opt/cni/bin", "/usr/lib/cni", "/usr/libexec/cni"],
  toolDirs: ["/var/lib/k0s/bin"],
};

// The specific come first: k3s and MicroK8s ignore whatever another installation left in /etc/cni/net.d.
const PLATFORMS: Platform[] = [
  {
    name: "k3s",
    confDir: `${K3S}/agent/etc/cni/net.d`,
    binDirs: [`${K3S}/data/cni`, `${K3S}/data/current/bin`],
    toolDirs: [`${K3S}/data/current/bin`, `${K3S}/data/current/bin/aux`],
  },
  { name: "MicroK8s", confDir: `${MICROK8S}/args/cni-network`, binDirs: [`${MICROK8S}/opt/cni/bin`] },
  STANDARD,
  { name: "Nomad", confDir: "/opt/cni/config", binDirs: ["/opt/cni/bin"] },
];

export const isConfigName = (name: string): boolean => /\.(conflist|conf|json)$/.test(name);

export function detectPlatform(): Platform {
  return PLATFORMS.find(({ confDir }) => namesIn(confDir).some(isConfigName)) ?? STANDARD;
}

/** `ledger` goes where portmap is, since the runtime is known to look there. */
export function binDirAmong(candidates: string[]): string | undefined {
  return candidates.find((dir) => existsSync(`${dir}/portmap`));
}
