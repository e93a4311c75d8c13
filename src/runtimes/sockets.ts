import { existsSync, realpathSync } from "node:fs";
import { attempt } from "../host/attempt.ts";

export interface Endpoint {
  socket: string;
  runtime: string;
  /** Undefined for a socket that the operator named: both protocols are tried. */
  protocol?: "cri" | "docker";
}

const WELL_KNOWN: Endpoint[] = [
  { socket: "/run/containerd/containerd.sock", runtime: "containerd", protocol: "cri" },
  { socket: "/run/k3s/containerd/containerd.sock", runtime: "containerd", protocol: "cri" },
  { socket: "/run/k0s/containerd.sock", runtime: "containerd", protocol: "cri" },
  { socket: "/var/snap/microk8s/common/run/containerd.sock", runtime: "containerd", protocol: "cri" },
  { socket: "/run/crio/crio.sock", runtime: "CRI-O", protocol: "cri" },
  { socket: "/run/cri-dockerd.sock", runtime: "cri-dockerd", protocol: "cri" },
  { socket: "/run/k3s/cri-dockerd/cri-dockerd.sock", runtime: "cri-dockerd", protocol: "cri" },
  { socket: "/run/dockershim.sock", runtime: "dockershim", protocol: "cri" },
  { socket: "/run/docker.sock", runtime: "Docker", protocol: "docker" },
];

export function findEndpoints(configured?: string[]): Endpoint[] {
  if (configured) {
    return configured
      .map((url) => url.slice("unix://".length))
      .map((socket) => ({ socket, runtime: /containerd|crio|docker|podman/.exec(socket)?.[0] ?? "runtime" }));
  }
  // /var/run is nearly always a link to /run, and one runtime must not count twice.
  const present = WELL_KNOWN.flatMap((endpoint) => [
    endpoint,
    { ...endpoint, socket: `/var${endpoint.socket}` },
  ]).filter(({ socket }) => existsSync(socket));
  return [...Map.groupBy(present, ({ socket }) => realPathOf(socket)).values()].flatMap(([first]) => first ?? []);
}

function realPathOf(path: string): string {
  const real = attempt(() => realpathSync(path));
  return real.ok ? real.value : path;
}
