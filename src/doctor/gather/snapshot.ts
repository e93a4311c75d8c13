// Takes the readings for a diagnosis. Changes nothing.

import { readCacheFiles } from "../../cni/cache.ts";
import { SKIPPED, take } from "../../host/reading.ts";
import { readConntrackTable } from "../../netfilter/conntrack.ts";
import { selectedIptables } from "../../netfilter/iptables/tools.ts";
import { readListeners } from "../../netns/listeners.ts";
import { withTimeout } from "../../runtimes/ask.ts";
import { sandboxNetwork } from "../../runtimes/cri.ts";
import { watchedMode } from "../../store/heartbeat.ts";
import type { CommandEnv } from "../../sweep/env.ts";
import { findPinnedFlows } from "../../sweep/pinned-flows.ts";
import { findMissingRules } from "../../sweep/repair.ts";
import { unread } from "../../verdict/evidence.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { untracedSandboxes } from "../checks/bypassed-cni.ts";
import type { Snapshot, Sources } from "../snapshot.ts";
import { followBridgedServices } from "./bridged-services.ts";
import { readConfig, readLeasesByNetwork, readNetworks, readOutdatedChains, searchPlugins } from "./config.ts";
import { followLivePorts, readNatEntries } from "./paths.ts";

const STATUS_TIMEOUT_MS = 3000;

/** Without `withNotes`, what could only give a note is skipped. */
export async function takeSnapshot(env: CommandEnv, survey: Survey, { withNotes = false } = {}): Promise<Snapshot> {
  const { programs, settings, store } = env;
  return {
    survey,
    paths: await take(() => followLivePorts(env, survey)),
    bridgedServices: await take(() => followBridgedServices(programs, survey)),
    missingRules: await take(() => findMissingRules(env, survey)),
    pinnedFlows: await take(() => findPinnedFlows(env, survey)),
    conntrackTable: await take(readConntrackTable),
    config: await take(() => readConfig(env, survey)),
    networks: await take(() => readNetworks(survey, env.cni().chains)),
    leaseFiles: await take(() => readLeasesByNetwork(env, survey)),
    // The survey has reported a cache that cannot be read.
    resultFiles: unread(survey.facts.evidence, "cache")
      ? SKIPPED
      : await take(() => readCacheFiles(settings.cacheDirs)),
    plugins: await take(() => searchPlugins(env, survey)),
    outdatedChains: await take(() => readOutdatedChains(env)),
    tools: await take(() => ({ path: programs.path, installed: ["iptables", "nft"].filter(programs.find) })),
    iptablesMode: await take(async () => (await selectedIptables(programs))?.mode),
    watchedMode: await take(() => watchedMode(store, survey.facts.now)),
    sandboxNetworks: await take(() => askSandboxNetworks(survey)),
    listeners: withNotes ? await take(readListeners) : SKIPPED,
    natEntries: withNotes ? await take(() => readNatEntries(programs)) : SKIPPED,
  };
}

async function askSandboxNetworks(survey: Survey): Promise<Sources["sandboxNetworks"]> {
  const asked = untracedSandboxes(survey)
    .filter(({ runtime }) => runtime.protocol === "CRI")
    .map(async ({ runtime: { socket }, sandbox: { id } }) => [
      id,
      await take(() => withTimeout(STATUS_TIMEOUT_MS, (signal) => sandboxNetwork(socket, id, signal))),
    ]);
  return Object.fromEntries(await Promise.all(asked));
}
