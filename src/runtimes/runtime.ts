import type { Pod } from "../cni/args.ts";
import type { Daemon } from "../store/record.ts";

/** A container, as its runtime lists it. */
export interface Sandbox {
  id: string;
  /** `changing` is any state from which it may still start. */
  state: "running" | "stopped" | "changing";
  /** The runtime's own word for it. */
  stateName: string;
  pod?: Pod;
  /** Whether it is a Kubernetes pod's. */
  criSandbox: boolean;
  /** Docker's network mode, for a pod's pause container. */
  networkMode?: string;
  createdMs?: number;
}

/** One protocol in which runtimes list their containers. */
export interface RuntimeClient {
  /** Rejects unless the list is whole. `runtime` corrects the name that the socket's path suggested. */
  list(
    socket: string,
    signal: AbortSignal,
  ): Promise<{ runtime?: string } & ({ sandboxes: Sandbox[] } | { ignored: string })>;
}

interface Answered {
  socket: string;
  runtime: string;
}

export interface RuntimeListing extends Answered {
  outcome: "listed";
  protocol: string;
  sandboxes: Sandbox[];
  /** The boot clock before it was asked. */
  uptime: number;
  /** Undefined if it runs outside our PID namespace. */
  daemon?: Daemon;
}

export type RuntimeAnswer =
  | RuntimeListing
  | (Answered & { outcome: "failed"; why: string })
  /** Working, but with nothing to say: podman, or a containerd that serves Docker alone. */
  | (Answered & { outcome: "ignored"; why: string });

export const describeRuntime = ({ runtime, socket }: Answered): string => `${runtime} at ${socket}`;

export const MAX_REPLY_BYTES = 80 * 1024 * 1024;
