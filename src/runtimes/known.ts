// Every protocol and every well-known socket.

import { existsSync } from "node:fs";
import { realPathOf } from "../host/files.ts";
import type { RuntimeClient } from "./runtime.ts";

export const RUNTIME_CLIENTS = {
  CRI: (): Promise<RuntimeClient> => import("./cri.ts"),
  Docker: (): Promise<RuntimeClient> => import("./docker.ts"),
};
export type Protocol = keyof typeof RUNTIME_CLIENTS;

export interface Endpoint {
  socket: string;
  runtime: string;
  /** Undefined for a socket that the operator named: every protocol is tried. */
  protocol?: Protocol;
}

const WELL_KNOWN: Endpoint[] = [
  { socket: "/run/containerd/containerd.sock", runtime: "containerd", protocol: "CRI" },
  { socket: "/run/k3s/containerd/containerd.sock", runtime: "containerd", protocol: "CRI" },
  { socket: "/run/k0s/containerd.sock", runtime: "containerd", protocol: "CRI" },
  { socket: "/var/snap/microk8s/common/run/containerd.sock", runtime: "containerd", protocol: "CRI" },
  { socket: "/run/crio/crio.sock", runtime: "CRI-O", protocol: "CRI" },
  { socket: "/run/cri-dockerd.sock", runtime: "cri-dockerd", protocol: "CRI" },
  { socket: "/run/k3s/cri-dockerd/cri-dockerd.sock", runtime: "cri-dockerd", protocol: "CRI" },
  { socket: "/run/dockershim.sock", runtime: "dockershim", protocol: "CRI" },
  { socket: "/run/docker.sock", runtime: "Docker", protocol: "Docker" },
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
