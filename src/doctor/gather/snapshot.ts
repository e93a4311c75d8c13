// Takes the readings for a diagnosis. Changes nothing.

import { readCacheFiles } from "../../cni/cache.ts";
import type { HostPort } from "../../cni/ports.ts";
import { distinct, once } from "../../host/collections.ts";
import { attempt, attemptAsync, okValue } from "../../host/failure.ts";
import { readConntrackTable } from "../../netfilter/conntrack.ts";
import { readListeners, socketsOf } from "../../netns/listeners.ts";
import { processName } from "../../netns/processes.ts";
import { withTimeout } from "../../runtimes/ask.ts";
import { sandboxNetwork } from "../../runtimes/cri.ts";
import { readPortHolders } from "../../runtimes/nerdctl.ts";
import { readProxyRules } from "../../services/read-rules.ts";
import type { ProxyRules } from "../../services/rules.ts";
import { watchedMode } from "../../store/heartbeat.ts";
import type { CommandEnv } from "../../sweep/env.ts";
import { surveyNode } from "../../sweep/gather.ts";
import { iptablesModeOfRuntime } from "../../sweep/iptables-mode.ts";
import { readForRepair } from "../../sweep/missing.ts";
import { policiesOf } from "../../sweep/policy.ts";
import type { Netfilter } from "../../trace/kernel.ts";
import { liveRequests } from "../../trace/ports.ts";
import { contenderKey } from "../../verdict/contests.ts";
import { unread } from "../../verdict/evidence.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { hasHostPorts } from "../../verdict/owners.ts";
import { networksInUse } from "../chains-in-use.ts";
import { untracedSandboxes } from "../checks/bypassed-cni.ts";
import { resultsOnPort } from "../checks/paths.ts";
import type { Snapshot, Sources, Traces } from "../snapshot.ts";
import { takeTraces } from "../traces.ts";
import { readConfig, readLeasesByNetwork, readNetworks, readOutdatedChains, searchPlugins } from "./config.ts";
import { findPinnedFlows } from "./flows.ts";
import { findBareMasquerades } from "./masquerade.ts";
import { readNativeRules } from "./native-rules.ts";
import { openNetfilter } from "./netfilter.ts";

const STATUS_TIMEOUT_MS = 3000;

interface Options {
  /** Without it, what could only give a note is skipped. */
  withNotes?: boolean;
  netfilter?: () => Netfilter;
  proxyRules?: () => Promise<ProxyRules[]>;
}

export async function takeSnapshot(env: CommandEnv, survey: Survey, options: Options = {}): Promise<Snapshot> {
  const { programs, settings, store } = env;
  const {
    withNotes,
    netfilter = once(() => openNetfilter(programs)),
    proxyRules = () => readProxyRules(programs),
  } = options;
  const traces = await takeTraces(survey, netfilter, proxyRules);
  return {
    survey,
    ...traces,
    ...(await takePortSources(env, survey, okValue(traces.paths) ?? [], netfilter)),
    bareMasquerades: await attemptAsync(() => findBareMasquerades(survey)),
    nativeRules: await attemptAsync(() => readNativeRules(survey)),
    networks: await attemptAsync(() => readNetworks(survey, env.cni().chains)),
    leaseFiles: await attemptAsync(() => readLeasesByNetwork(env, survey)),
    // The survey has reported a cache that cannot be read.
    resultFiles: unread(survey.facts.evidence, "cache")
      ? undefined
      : await attemptAsync(() => readCacheFiles(settings.cacheDirs)),
    plugins: await attemptAsync(() => searchPlugins(env, survey)),
    outdatedChains: await attemptAsync(() => readOutdatedChains(env)),
    tools: await attemptAsync(() => ({ path: programs.path, installed: ["iptables", "nft"].filter(programs.find) })),
    iptablesMode: await attemptAsync(() => iptablesModeOfRuntime(env, survey)),
    watchedMode: await attemptAsync(() => watchedMode(store, survey.facts.now)),
    modes: await attemptAsync(() => readModes(env, survey)),
    sandboxNetworks: await attemptAsync(() => askSandboxNetworks(survey)),
    listeners: withNotes ? await attemptAsync(() => readServers(survey)) : undefined,
    portHolders: await attemptAsync(readPortHolders),
  };
}

/** What the checks of ports need beside the paths. */
export const takePortSources = async (
  env: CommandEnv,
  survey: Survey,
  paths: Traces["paths"],
  netfilter: () => Netfilter,
) => ({
  departed: await attemptAsync(() => findDeparted(env, paths)),
  repair: await attemptAsync(() => readForRepair(env, survey)),
  pinnedFlows: await attemptAsync(() => findPinnedFlows(env, survey, netfilter)),
  conntrackTable: await attemptAsync(readConntrackTable),
  config: await attemptAsync(() => readConfig(env, survey)),
});

/** The rules are newer than the survey, so a pod that has left in between seems to be cut off. */
async function findDeparted(env: CommandEnv, followed: Traces["paths"]): Promise<string[]> {
  const suspects = followed.filter((each) => resultsOnPort(each).some((result) => "code" in result));
  if (suspects.length === 0) return [];
  const later = liveRequests(await surveyNode(env, "withMasquerade"));
  const stillLive = new Set(later.map(({ target }) => contenderKey(target)));
  return followed.map(({ target }) => contenderKey(target)).filter((key) => !stillLive.has(key));
}

function readModes(env: CommandEnv, survey: Survey): Sources["modes"] {
  const policyOf = policiesOf(env, {});
  const chains = attempt(() => networksInUse(survey, env.cni().chains));
  const networks = distinct([
    ...(chains.ok ? chains.value : []).map(({ name }) => name),
    ...survey.judgements.flatMap(({ owner }) => (hasHostPorts(owner) && owner.network) || []),
  ]);
  return (networks.length > 0 ? networks : [undefined]).map((network) => {
    const { mode, because } = policyOf(network);
    return { network, mode, because };
  });
}

/** These bind a container's port so that no server can, and never accept on it. nerdctl leaves that to a `sleep`. */
const RESERVERS = ["conmon", "podman", "crio", "cri-dockerd", "sleep"];

function readServers({ facts }: Survey): HostPort[] {
  const pids = okValue(facts.evidence.processes)?.hostPids ?? [];
  const reserved = new Set(pids.filter((pid) => RESERVERS.includes(processName(pid))).flatMap(socketsOf));
  return readListeners().filter(({ inode }) => !reserved.has(inode));
}

async function askSandboxNetworks(survey: Survey): Promise<Sources["sandboxNetworks"]> {
  const asked = untracedSandboxes(survey)
    .filter(({ runtime }) => runtime.protocol === "CRI")
    .map(async ({ runtime: { socket }, sandbox: { id } }) => [
      id,
      await attemptAsync(() => withTimeout(STATUS_TIMEOUT_MS, (signal) => sandboxNetwork(socket, id, signal))),
    ]);
  return Object.fromEntries(await Promise.all(asked));
}
