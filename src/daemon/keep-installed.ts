// `watch --keep-installed`, at the start of each round.

import { isDeepStrictEqual } from "node:util";
import { type Protection, withoutChainToGuard } from "../doctor/protection.ts";
import { hasCode, messageOf } from "../host/failure.ts";
import type { Entry } from "../install/entry.ts";
import { install } from "../install/install.ts";
import { type InstallRequest, planInstall } from "../install/plan.ts";
import type { CommandEnv } from "../sweep/env.ts";

export interface InstallOptions {
  /** The entry's keys that the flags set. `mode: "report"` stops the watch's own changes even if no entry has it. */
  keys: Entry;
  /** Where to keep the entry. Undefined without `--keep-installed`. */
  install?: Pick<InstallRequest, "network" | "dropIn">;
  /** This watch is the one that entries with `requireWatch` depend on. */
  byDaemonSet?: boolean;
}

export interface InstallProgress {
  /** The keys that this watch has installed, together with its own binary. */
  installed?: Entry;
}

/**
 * The flags' keys and this binary are installed only until that has succeeded once, so that an operator's later `ledger
 * install` is not undone. Returns a protection state if the node allows no entry.
 */
export async function keepInstalled(
  env: CommandEnv,
  { install: place, keys, byDaemonSet, progress }: InstallOptions & { progress: InstallProgress },
): Promise<Protection | undefined> {
  if (!place || (!place.network && withoutChainToGuard(env.cni()))) return undefined;
  const isNew = !isDeepStrictEqual(progress.installed, keys) || !env.store.installation.read("current");
  const request = { ...place, byDaemonSet, keys: isNew ? keys : {}, upgrades: isNew };
  try {
    if (env.isDryRun) return void (await planInstall(env, request));
    const { confirmation, advice } = await install(env, request, true);
    progress.installed = keys;
    for (const message of advice) env.failures.warn("install-failed", message);
    if (confirmation?.state === "doubtful") throw new Error(confirmation.reason);
    return undefined;
  } catch (error) {
    if (hasCode(error, "no-entry-possible", "entry-overwritten"))
      return { state: "impossible", reason: messageOf(error) };
    throw error;
  }
}
