// Asks every runtime on the node for its containers.

import { existsSync } from "node:fs";
import { secondsSince } from "../host/boot-stamp.ts";
import { type Deadline, readMoment } from "../host/clock.ts";
import { distinctBy } from "../host/collections.ts";
import { attempt, Failure, hasCode, messageOf } from "../host/failure.ts";
import { realPathOf } from "../host/files.ts";
import { shortHash } from "../host/hash.ts";
import { inodeAt, inodeOf } from "../netns/identity.ts";
import type { Store } from "../store/store.ts";
import type { RuntimeAnswer, RuntimeClient, RuntimeListing } from "./runtime.ts";
import { awaitingActivation, daemonBehind, isListening } from "./sockets.ts";

const RUNTIME_CLIENTS = {
  CRI: (): Promise<RuntimeClient> => import("./cri.ts"),
  Docker: (): Promise<RuntimeClient> => import("./docker.ts"),
};
export type Protocol = keyof typeof RUNTIME_CLIENTS;

interface RuntimeEndpoint {
  socket: string;
  runtime: string;
  /** Undefined for a socket that the operator configured. Every protocol is then tried. */
  protocol?: Protocol;
}

const WELL_KNOWN_ENDPOINTS: RuntimeEndpoint[] = [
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

const HUNG_SOCKET_BACKOFF_SECONDS = 30;

interface AskOptions {
  /** A runtime that takes longer counts as hung. */
  timeoutMs: number;
  /** The caller's own deadline. If it expires before `timeoutMs`, the runtime does not count as hung. */
  deadline: Deadline;
  /** Where plugin calls record a socket that hung, so that later calls do not each wait for it. */
  hung?: Store["last"];
}

export function findEndpoints(configured?: string[]): RuntimeEndpoint[] {
  if (configured) {
    return configured
      .map((url) => url.slice("unix://".length))
      .map((socket) => ({ socket, runtime: /containerd|crio|docker|podman/.exec(socket)?.[0] ?? "runtime" }));
  }
  // /var/run is nearly always a symlink to /run, and one runtime must not be counted twice.
  const present = WELL_KNOWN_ENDPOINTS.flatMap((endpoint) => [
    endpoint,
    { ...endpoint, socket: `/var${endpoint.socket}` },
  ]).filter(({ socket }) => existsSync(socket));
  return distinctBy(present, ({ socket }) => realPathOf(socket));
}

/** Sends one list call to each runtime, in parallel. A failure is returned as an answer, and is not thrown. */
export function askEach(endpoints: RuntimeEndpoint[], options: AskOptions): Promise<RuntimeAnswer[]> {
  const stopped = awaitingActivation(endpoints.map(({ socket }) => socket));
  const why = "it is stopped, and asking would start it";
  return Promise.all(
    endpoints.map((endpoint) => {
      const { socket, runtime } = endpoint;
      return stopped.includes(socket) ? { socket, runtime, outcome: "ignored" as const, why } : ask(endpoint, options);
    }),
  );
}

/**
 * A runtime that was replaced leaves its socket file until the next reboot, and a runtime that is restarting looks the
 * same. So a well-known socket without a listener is ignored only while another CRI runtime runs the node's pods.
 */
export async function askRuntimes(configured: string[] | undefined, options: AskOptions): Promise<RuntimeAnswer[]> {
  const answers = await askEach(findEndpoints(configured), options);
  const runsPods = (answer: RuntimeAnswer) =>
    answer.outcome === "listed" &&
    answer.protocol === "CRI" &&
    answer.sandboxes.some(({ state }) => state === "running");
  if (configured || !answers.some(runsPods)) return answers;
  return answers.map((answer) =>
    answer.outcome === "failed" && !isListening(answer.socket)
      ? { ...answer, outcome: "ignored", why: "nobody listens on it" }
      : answer,
  );
}

/** Whether the runtime has answered from our network namespace. A socket that is mounted in may be another host's. */
export const isOnThisHost = (answer: RuntimeAnswer): answer is RuntimeListing =>
  answer.outcome === "listed" &&
  answer.daemon !== undefined &&
  inodeAt(`/proc/${answer.daemon.pid}/ns/net`) === inodeOf("self");

export async function withTimeout<Value>(milliseconds: number, call: (signal: AbortSignal) => Promise<Value>) {
  const controller = new AbortController();
  const timer = setTimeout(
    () => controller.abort(new Failure("timed-out", `timed out after ${Math.round(milliseconds)} ms`)),
    milliseconds,
  );
  try {
    return await call(controller.signal);
  } finally {
    clearTimeout(timer);
  }
}

async function ask(endpoint: RuntimeEndpoint, { timeoutMs, deadline, hung }: AskOptions): Promise<RuntimeAnswer> {
  const { socket, runtime } = endpoint;
  const now = readMoment();
  const key = shortHash(socket, 16);
  const lastHung = hung?.read(key);
  if (lastHung && secondsSince(lastHung, now) < HUNG_SOCKET_BACKOFF_SECONDS) {
    return { socket, runtime, outcome: "failed", why: "timed out a moment ago, so it was not asked again" };
  }
  const allowedMs = Math.min(timeoutMs, deadline());
  const outOfTime = { socket, runtime, outcome: "failed", why: "ledger's own time ran out" } as const;
  if (allowedMs === 0) return outOfTime;
  try {
    return await withTimeout(allowedMs, (signal) => listSandboxes(endpoint, signal, now.uptime));
  } catch (error) {
    if (hasCode(error, "timed-out") && allowedMs < timeoutMs) return outOfTime;
    // The record only saves time, so a failed write is ignored.
    if (hasCode(error, "timed-out")) attempt(() => hung?.write(key, { ...now, socket }));
    return { socket, runtime, outcome: "failed", why: messageOf(error) };
  }
}

async function listSandboxes(endpoint: RuntimeEndpoint, signal: AbortSignal, uptime: number): Promise<RuntimeAnswer> {
  const { socket } = endpoint;
  const failures = new Map<string, string>();
  for (const [protocol, load] of Object.entries(RUNTIME_CLIENTS)) {
    if (endpoint.protocol && endpoint.protocol !== protocol) continue;
    try {
      const { runtime = endpoint.runtime, ...reply } = await (await load()).list(socket, signal);
      if ("ignored" in reply) return { socket, runtime, outcome: "ignored", why: reply.ignored };
      return { socket, runtime, outcome: "listed", protocol, uptime, daemon: daemonBehind(socket), ...reply };
    } catch (error) {
      if (hasCode(error, "unimplemented") && endpoint.protocol) {
        return { socket, runtime: endpoint.runtime, outcome: "ignored", why: `it does not serve ${protocol}` };
      }
      if (hasCode(error, "timed-out")) throw error;
      failures.set(messageOf(error), protocol);
    }
  }
  throw new Error(
    [...failures].map(([why, protocol]) => (failures.size > 1 ? `as ${protocol}: ${why}` : why)).join("; "),
  );
}
