// What each CRI runtime says of its own CNI set-up.

import { isDeepStrictEqual } from "node:util";
import * as z from "zod/mini";
import type { PluginEntry } from "../cni/conflist.ts";
import { pluginEntry } from "../cni/conflist.ts";
import { ledgerEntriesIn } from "../cni/multus.ts";
import { decode } from "../cni/schema.ts";
import type { Chain } from "../config/chains.ts";
import { attemptAsync } from "../host/attempt.ts";
import { askEach, withTimeout } from "./ask.ts";
import { isListening } from "./daemon.ts";
import { findEndpoints } from "./known.ts";
import type { RuntimeListing } from "./runtime.ts";

/** The directories and chains that containerd has loaded. No other runtime tells. */
export interface LoadedCni {
  confDir: string;
  binDirs: string[];
  chains: { name: string; plugins: PluginEntry[] }[];
}

export interface RuntimeStatus {
  runtime: string;
  socket: string;
  /** An idle containerd may only have come with a package, and then says little about the node. */
  runsPods: boolean;
  loadsDropIns: boolean;
  /** It reads its conflists every few seconds, where others watch the directory. */
  polls: boolean;
  /** Why it would start no pod. */
  whyNotReady?: string;
  cni?: LoadedCni;
}

export interface Statuses {
  answered: RuntimeStatus[];
  /** Those that listen and do not answer, and so may have any chain loaded. */
  silent: { runtime: string; socket: string; why: string }[];
  /** How many runtimes have a socket here, Docker and those that are down included. */
  sockets: number;
}

/** The first minor release of each that has libcni 1.3. */
const DROP_INS_SINCE: Record<string, [number, number]> = { containerd: [2, 1], "cri-o": [1, 33] };

const cniconfig = z.object({
  PluginConfDir: z.string(),
  PluginDirs: z.array(z.string()),
  Networks: z.nullish(
    z.array(z.object({ Config: z.object({ Name: z.string(), Plugins: z.array(z.object({ Source: z.string() })) }) })),
  ),
});

export async function askStatuses(configured: string[] | undefined, timeoutMs: number): Promise<Statuses> {
  const all = findEndpoints(configured);
  const statuses: Statuses = { answered: [], silent: [], sockets: all.length };
  // Docker's own API has nothing on CNI.
  const endpoints = all.filter(({ protocol }) => protocol !== "Docker");
  for (const answer of await askEach(endpoints, { timeoutMs, deadline: () => timeoutMs })) {
    const { runtime, socket } = answer;
    if (answer.outcome === "failed" && isListening(socket)) statuses.silent.push({ runtime, socket, why: answer.why });
    if (answer.outcome !== "listed" || answer.protocol !== "CRI") continue;
    const status = await attemptAsync(() => withTimeout(timeoutMs, (signal) => statusOf(answer, signal)));
    if (status.ok) statuses.answered.push(status.value);
    else statuses.silent.push({ runtime, socket, why: status.why });
  }
  return statuses;
}

async function statusOf({ runtime, socket, sandboxes }: RuntimeListing, signal: AbortSignal): Promise<RuntimeStatus> {
  const { name, version, whyNotReady, info } = await (await import("./cri.ts")).runtimeStatus(socket, signal);
  const [major = 0, minor = 0] = version.match(/\d+/g)?.map(Number) ?? [];
  const since = DROP_INS_SINCE[name];
  const [config, lastLoad = "OK"] = [info.get("cniconfig"), info.get("lastCNILoadStatus")];
  return {
    ...{ runtime, socket, runsPods: sandboxes.length > 0, polls: name === "docker" },
    loadsDropIns: since !== undefined && (major - since[0] || minor - since[1]) >= 0,
    whyNotReady: lastLoad === "OK" ? whyNotReady : lastLoad,
    cni: config ? parseCniConfig(config) : undefined,
  };
}

function parseCniConfig(json: string): LoadedCni {
  const { PluginConfDir, PluginDirs, Networks } = decode(cniconfig, json);
  const chains = (Networks ?? []).map(({ Config }) => ({
    name: Config.Name,
    plugins: Config.Plugins.map(({ Source }) => decode(pluginEntry, Source)),
  }));
  return { confDir: PluginConfDir, binDirs: PluginDirs, chains };
}

/** The networks for which the runtime runs another `ledger` entry, or none, than their files have. */
export function outdatedIn({ cni }: RuntimeStatus, chains: Chain[]): string[] {
  const onDisk = (network: string) => chains.find(({ name, at }) => name === network && at.length === 0)?.plugins ?? [];
  return (cni?.chains ?? []).flatMap(({ name, plugins }) =>
    isDeepStrictEqual(ledgerEntriesIn(plugins), ledgerEntriesIn(onDisk(name))) ? [] : name,
  );
}
