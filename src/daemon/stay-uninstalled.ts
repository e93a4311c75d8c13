// `ledger uninstall --stay`, for a DaemonSet: its pod must go on running, and be ready once the entry is gone.

import { attemptAsync } from "../host/attempt.ts";
import { sleep } from "../host/clock.ts";
import { abridge } from "../host/text.ts";
import { uninstall } from "../install/uninstall.ts";
import type { CommandEnv } from "../sweep/env.ts";
import type { Log } from "./exporters/log.ts";
import { type Address, probePage, servePages } from "./http.ts";

const RETRY_MS = 5000;
/** The binary waits for pods that would replay a cached chain, and those can run for weeks. */
const BINARY_RETRY_MS = 60_000;

export interface Departure {
  open(): Promise<CommandEnv>;
  log: Log;
  listen?: Address;
  /** Takes away what the watch has left in Kubernetes. */
  leaveCluster?(): Promise<void>;
}

/** It never sweeps: without an entry, nothing says that this node was only meant to report. */
export async function stayUninstalled(
  stopped: AbortSignal,
  { open, log, listen, leaveCluster }: Departure,
): Promise<void> {
  let fault: string | undefined = "the uninstall has not ended yet";
  if (listen) await servePages(listen, { "/healthz": () => probePage(), "/readyz": () => probePage(fault) });

  for (let last = ""; !stopped.aborted; await sleep(fault ? RETRY_MS : BINARY_RETRY_MS, stopped)) {
    const tried = await attemptAsync(async () => {
      const { obstacles, callers } = await uninstall(await open(), false);
      if (obstacles.length > 0) throw new Error(obstacles.join("; "));
      await leaveCluster?.();
      return callers;
    });
    fault = tried.ok ? undefined : `cannot uninstall: ${tried.why}`;
    const callers = tried.ok ? tried.value : [];
    const rest =
      callers.length > 0 ? `the binary stays for the DEL of ${abridge(callers, 5, ", ")}` : "so is the binary";
    const reason = fault ?? `the entry is gone, and ${rest}`;
    if (reason !== last) log.write({ event: fault ? "error" : "uninstall", reason });
    last = reason;
    if (!fault && callers.length === 0) break;
  }
  while (!stopped.aborted) await sleep(BINARY_RETRY_MS, stopped);
}
