import type { Pod } from "../cni/args.ts";

/** A container, as its runtime lists it. */
export interface Sandbox {
  id: string;
  /** `changing` is any state from which it may still start. */
  state: "running" | "stopped" | "changing";
  /** The runtime's own word for it. */
  stateName: string;
  pod?: Pod;
  /** Docker's network mode, for a pod's pause container. */
  networkMode?: string;
  createdMs?: number;
}

export type RuntimeAnswer = { socket: string; runtime: string } & (
  | {
      outcome: "listed";
      protocol: "cri" | "docker";
      sandboxes: Sandbox[] /** The boot clock before it was asked. */;
      uptime: number;
    }
  | { outcome: "failed"; why: string }
  /** Working, but with nothing to say: podman, or a containerd that serves Docker alone. */
  | { outcome: "ignored"; why: string }
);

/** What answers on the socket does not speak this client's protocol. */
export class WrongProtocol extends Error {}

export const describeRuntime = ({ runtime, socket }: RuntimeAnswer): string => `${runtime} at ${socket}`;

export const MAX_REPLY_BYTES = 80 * 1024 * 1024;
