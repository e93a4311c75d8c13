// The two ways in which a DaemonSet's pod takes ledger off its node.

import { ledgerEntryOf } from "../config/chains.ts";
import { sleep } from "../host/clock.ts";
import { once } from "../host/collections.ts";
import { attemptAsync } from "../host/failure.ts";
import { abridge } from "../host/text.ts";
import type { Entry } from "../install/entry.ts";
import { install, isDaemonSetEntry } from "../install/install.ts";
import { type Uninstalled, uninstall } from "../install/uninstall.ts";
import { HEARTBEAT } from "../store/store.ts";
import type { CommandEnv } from "../sweep/env.ts";
import type { OwnDaemonSet } from "./daemon-set.ts";
import type { Log } from "./exporters/log.ts";
import { type Address, probePage, servePages } from "./http.ts";

const RETRY_MS = 5000;
/** The binary must stay while a pod's DEL may replay a cached chain, and such a pod can run for weeks. */
const BINARY_RETRY_MS = 60_000;
const MOST_TRIES = 3;

interface LeaveOptions {
  open(): Promise<CommandEnv>;
  log: Log;
  /** Removes what the watch has left on the Node. The uninstall never waits for that. */
  cluster?: { removeCondition(): Promise<void>; removeReport(): Promise<unknown> };
}

/**
 * For a watch that was told to stop. The signal is the same for a restart, an upgrade and a reboot, so this asks the
 * API server whether the DaemonSet still wants the node.
 */
export async function leaveIfUnwanted(daemonSet: OwnDaemonSet, options: LeaveOptions, network?: string): Promise<void> {
  const { open, log } = options;
  const asked = await attemptAsync(daemonSet.whyLastPod);
  if (!asked.ok)
    log.write({
      event: "warning",
      reason: `stays installed, since it cannot tell why it was stopped: ${asked.error.message}`,
    });
  if (!asked.ok || !asked.value) return;

  log.write({ event: "leave", reason: asked.value });
  // Retry, because the conflist's owner may be writing it at this moment, and no later pod will uninstall.
  const tryToLeave = () => attemptAsync(async () => undoDaemonSetInstall(await open(), network));
  let left = await tryToLeave();
  for (let tries = 1; !left.ok && tries < MOST_TRIES; tries++) left = await sleep(1000).then(tryToLeave);
  log.write(left.ok ? { event: "uninstall", reason: left.value } : cannotUninstall(left.error.message));
  await tryToLeaveCluster(options, left.ok);
}

/**
 * `ledger uninstall --stay`. It never sweeps, because without an entry it cannot know whether the node was in report
 * mode.
 */
export async function stayUninstalled(stopped: AbortSignal, options: LeaveOptions, listen?: Address): Promise<void> {
  const { open, log } = options;
  let fault: string | undefined = "the uninstall has not ended yet";
  if (listen) await servePages(listen, { "/healthz": () => probePage(), "/readyz": () => probePage(fault) });

  async function keepLeavingCluster(): Promise<void> {
    while (!stopped.aborted && !(await tryToLeaveCluster(options, true))) await sleep(RETRY_MS, stopped);
  }
  const leaveCluster = once(keepLeavingCluster);

  for (let last = ""; !stopped.aborted; await sleep(fault ? RETRY_MS : BINARY_RETRY_MS, stopped)) {
    const tried = await attemptAsync(async () => {
      const result = await uninstall(await open(), false);
      if (result.obstacles.length > 0) throw new Error(result.obstacles.join("; "));
      return result;
    });
    const line = tried.ok
      ? { event: "uninstall", reason: describe(tried.value) }
      : cannotUninstall(tried.error.message);
    fault = tried.ok ? undefined : line.reason;
    if (line.reason !== last) log.write(line);
    last = line.reason;
    if (tried.ok) void leaveCluster();
    if (tried.ok && tried.value.isComplete) break;
  }
  while (!stopped.aborted) await sleep(BINARY_RETRY_MS, stopped);
}

/** Leaves alone any entry that is not the DaemonSet's. Returns a sentence for the log. */
async function undoDaemonSetInstall(env: CommandEnv, network?: string): Promise<string> {
  env.store.last.remove(HEARTBEAT);
  const note = env.store.installation.read("current");
  if (note?.inherited) {
    // The earlier entry may be in the template of the conflist's owner, and would then need the binary permanently.
    await install(env, { network, entry: note.inherited, keys: {}, upgrades: false });
    return "the entry is again the one that the DaemonSet found here, and the binary stays for it";
  }
  const isOurs = (entry?: Entry) => isDaemonSetEntry(entry, note);
  if (!note?.byDaemonSet && !env.cni().chains.map(ledgerEntryOf).some(isOurs)) return "the DaemonSet has no entry here";
  return describe(await uninstall(env, false, isOurs));
}

/** The report stays if the uninstall has failed, so that `ledger status` shows the node. */
async function tryToLeaveCluster({ cluster, log }: LeaveOptions, isUninstalled: boolean): Promise<boolean> {
  const left = await attemptAsync(() =>
    Promise.all([cluster?.removeCondition(), isUninstalled && cluster?.removeReport()]),
  );
  if (!left.ok) log.write({ event: "warning", reason: `cannot clean up the Node: ${left.error.message}` });
  return left.ok;
}

const cannotUninstall = (why: string) => ({ event: "error", reason: `cannot uninstall: ${why}` });

function describe({ callers, obstacles }: Uninstalled): string {
  if (obstacles.length > 0) return `the binary stays, since ${obstacles.join("; ")}`;
  const rest = callers.length > 0 ? `the binary stays for the DEL of ${abridge(callers, 5, ", ")}` : "so is the binary";
  return `the entry is gone, and ${rest}`;
}
