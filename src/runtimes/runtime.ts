// What a container runtime answers when it is asked for its containers, in any protocol.

import * as z from "zod/mini";
import { podSchema } from "../cni/names.ts";
import { type Infer, maybeNumber, maybeText } from "../host/schema.ts";
import { daemonSchema } from "../store/record.ts";

export const MAX_REPLY_BYTES = 80 * 1024 * 1024;

/** A container, as its runtime lists it. */
const sandboxSchema = () =>
  z.object({
    id: z.string(),
    /** `changing` is any state from which it may still start. */
    state: z.enum(["running", "stopped", "changing"]),
    /** The runtime's own name for the state. */
    stateName: z.string(),
    pod: z.optional(podSchema()),
    /** Whether the container is the sandbox of a Kubernetes pod. */
    criSandbox: z.boolean(),
    /** Docker's network mode, for a pod's pause container. */
    networkMode: maybeText(),
    createdMs: maybeNumber(),
  });
export type Sandbox = Infer<typeof sandboxSchema>;

/** A client for one protocol in which runtimes list their containers. */
export interface RuntimeClient {
  /** Rejects unless the list is complete. `runtime` overrides the name that was guessed from the socket's path. */
  list(
    socket: string,
    signal: AbortSignal,
  ): Promise<{ runtime?: string } & ({ sandboxes: Sandbox[] } | { ignored: string })>;
}

const runtimeFields = () => ({ socket: z.string(), runtime: z.string() });

const runtimeListingSchema = () =>
  z.object({
    ...runtimeFields(),
    outcome: z.literal("listed"),
    protocol: z.string(),
    sandboxes: z.array(sandboxSchema()),
    /** The node's uptime just before the runtime was asked. */
    uptime: z.number(),
    /** Undefined if the daemon runs outside our PID namespace. */
    daemon: z.optional(daemonSchema()),
  });
export type RuntimeListing = Infer<typeof runtimeListingSchema>;

export const runtimeAnswerSchema = () =>
  z.union([
    runtimeListingSchema(),
    z.object({ ...runtimeFields(), outcome: z.literal("failed"), why: z.string() }),
    // The runtime is not used as evidence: for example podman, or a containerd that serves only Docker.
    z.object({ ...runtimeFields(), outcome: z.literal("ignored"), why: z.string() }),
  ]);
export type RuntimeAnswer = Infer<typeof runtimeAnswerSchema>;

export const describeRuntime = ({ runtime, socket }: { runtime: string; socket: string }): string =>
  `${runtime} at ${socket}`;
