// Asks each CRI runtime for its status and its CNI setup.

import { isDeepStrictEqual } from "node:util";
import * as z from "zod/mini";
import { ledgerEntriesIn } from "../cni/conflist.ts";
import type { Chain } from "../config/chains.ts";
import { attemptAsync } from "../host/failure.ts";
import { type Infer, maybeText } from "../host/schema.ts";
import { isAtLeast } from "../host/text.ts";
import { askEach, findEndpoints, withTimeout } from "./ask.ts";
import { cniSetupSchema, containerdSetup, crioSetup, dockershimSetup } from "./cni-setup.ts";
import type { RuntimeListing } from "./runtime.ts";
import { isListening } from "./sockets.ts";

/** The first minor release of each runtime that has libcni 1.3, which loads drop-ins. */
const DROP_INS_SINCE: Record<string, string> = { containerd: "2.1", "cri-o": "1.33" };

export const runtimeStatusSchema = () =>
  z.object({
    runtime: z.string(),
    socket: z.string(),
    runsPods: z.boolean(),
    /** True for containerd. Docker and other packages install it too, so an idle containerd may never call CNI. */
    mayBeIncidental: z.boolean(),
    loadsDropIns: z.boolean(),
    /** The runtime rereads its conflists every few seconds. Other runtimes watch the directory. */
    polls: z.boolean(),
    /** Why the runtime's network is not ready, which keeps it from starting pods. */
    whyNotReady: maybeText(),
    cni: z.optional(cniSetupSchema()),
    /** Why `cni` could not be read. */
    whyUntold: maybeText(),
  });
export type RuntimeStatus = Infer<typeof runtimeStatusSchema>;

export interface Statuses {
  answered: RuntimeStatus[];
  /** The runtimes that listen but do not answer. It is unknown which chains they have loaded. */
  silent: { runtime: string; socket: string; why: string }[];
  /** How many runtimes have a socket on this node, including Docker and runtimes that are down. */
  sockets: number;
}

export async function askStatuses(configured: string[] | undefined, timeoutMs: number): Promise<Statuses> {
  const all = findEndpoints(configured);
  const statuses: Statuses = { answered: [], silent: [], sockets: all.length };
  // Docker's API has no information on CNI.
  const endpoints = all.filter(({ protocol }) => protocol !== "Docker");
  for (const answer of await askEach(endpoints, { timeoutMs, deadline: () => timeoutMs })) {
    const { runtime, socket } = answer;
    if (answer.outcome === "failed" && isListening(socket)) statuses.silent.push({ runtime, socket, why: answer.why });
    if (answer.outcome !== "listed" || answer.protocol !== "CRI") continue;
    const status = await attemptAsync(() => withTimeout(timeoutMs, (signal) => statusOf(answer, signal)));
    if (status.ok) statuses.answered.push(status.value);
    else statuses.silent.push({ runtime, socket, why: status.error.message });
  }
  return statuses;
}

/** The networks whose `ledger` entries differ between the runtime's loaded chain and the file on disk. */
export function outdatedNetworks({ cni }: RuntimeStatus, chains: Chain[]): string[] {
  const onDisk = (network: string) => chains.find(({ name, at }) => name === network && at.length === 0)?.plugins ?? [];
  return (cni?.chains ?? []).flatMap(({ name, plugins }) =>
    isDeepStrictEqual(ledgerEntriesIn(plugins), ledgerEntriesIn(onDisk(name))) ? [] : name,
  );
}

async function statusOf(listing: RuntimeListing, signal: AbortSignal): Promise<RuntimeStatus> {
  const { runtime, socket, sandboxes, daemon } = listing;
  const { name, version, whyNotReady, info } = await (await import("./cri.ts")).runtimeStatus(socket, signal);
  const since = DROP_INS_SINCE[name];
  const lastLoad = info.get("lastCNILoadStatus") ?? "OK";
  const setup = await attemptAsync(async () => {
    if (name === "cri-o") return crioSetup(socket, signal);
    if (name === "docker") return dockershimSetup(daemon?.pid);
    const config = info.get("cniconfig");
    if (!config) throw new Error("its status has no CNI configuration");
    return containerdSetup(config);
  });
  return {
    runtime,
    socket,
    runsPods: sandboxes.length > 0,
    mayBeIncidental: name === "containerd",
    polls: name === "docker",
    loadsDropIns: since !== undefined && isAtLeast(version, since),
    whyNotReady: lastLoad === "OK" ? whyNotReady : lastLoad,
    ...(setup.ok ? { cni: setup.value } : { whyUntold: setup.error.message }),
  };
}
