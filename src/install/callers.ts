// Finds what could still call the plugin, or install it again, once no chain names it.

import type { CachedAttachment } from "../cni/attachment.ts";
import { isMultus, ledgerEntriesIn } from "../cni/conflist.ts";
import { describeContainer } from "../cni/names.ts";
import type { Chain } from "../config/chains.ts";
import { deadlineIn, sleep } from "../host/clock.ts";
import { distinct } from "../host/collections.ts";
import { attemptAsync, okValue } from "../host/failure.ts";
import { outputOf } from "../host/programs.ts";
import { argumentsOf, knownPlugins, processName, readRunningCalls } from "../netns/processes.ts";
import type { Env } from "../sweep/env.ts";
import { judge } from "../verdict/judge.ts";
import { ownerOfCached } from "../verdict/owners.ts";
import type { Survey } from "../verdict/survey.ts";

/** The runtimes that run a DEL with the conflist on disk, and not with the cached one. */
const USE_CURRENT_CHAIN = /^(containerd|docker|cri-dockerd|dockershim)$/i;

/** An ADD that has had no process for this long has ended, and is not just between two plugins. */
const QUIET_MS = 1000;
const STARTING_PATIENCE_MS = 15_000;

/** The pods whose DEL may replay a cached chain that names `ledger`. CRI-O, podman, Nomad and Multus do that. */
export function replayingPods({ facts }: Survey, chains: Chain[]): string[] {
  const isUnderMultus = (id: string) => facts.cacheOf(id).some(({ conflist }) => conflist?.plugins.some(isMultus));

  const mayReplay = (cached: CachedAttachment) => {
    const { id, network, conflist } = cached;
    if (conflist && ledgerEntriesIn(conflist.plugins).length === 0) return false;
    const listed = facts.listedAs(id).map(({ runtime }) => runtime.runtime);
    // A runtime sends a DEL for every container that it lists, dead or not.
    if (listed.length > 0) return isUnderMultus(id) || !listed.every((runtime) => USE_CURRENT_CHAIN.test(runtime));
    if (chains.some(({ name, kind }) => name === network && kind === "nerdctl")) return false;
    return judge(ownerOfCached(cached, facts), facts).verdict !== "stale";
  };
  return distinct(facts.cache.filter(mayReplay).map(describeContainer));
}

/**
 * Waits for the ADDs that began with the old chain just before the reload, because they have yet to call the plugin.
 * Returns false if one is still running when time is up.
 */
export async function awaitStartingPods({ cni }: Env): Promise<boolean> {
  const plugins = knownPlugins(cni);
  const isEarly = deadlineIn(QUIET_MS);
  const patience = deadlineIn(STARTING_PATIENCE_MS);
  const earlyAdds = new Set<string>();
  for (let quiet = deadlineIn(QUIET_MS); quiet() > 0; await sleep(100)) {
    const adds = readRunningCalls(plugins).flatMap(({ verb, id }) => (verb === "ADD" ? id : []));
    for (const id of isEarly() > 0 ? adds : []) earlyAdds.add(id);
    if (adds.some((id) => earlyAdds.has(id))) quiet = deadlineIn(QUIET_MS);
    if (patience() === 0) return false;
  }
  return true;
}

/** The watches and the timer that would install ledger again. */
export async function findKeepers({ programs }: Env, { facts }: Survey): Promise<string[]> {
  const keeps = (args: string[]) =>
    args.includes("watch") && args.includes("--keep-installed") && !args.includes("--dry-run");
  const pids = (okValue(facts.evidence.processes)?.hostPids ?? []).filter(
    (pid) => pid !== process.pid && /^ledger/.test(processName(pid)) && keeps(argumentsOf(pid)),
  );
  // In a chroot, as in the DaemonSet's pod, systemctl would otherwise do nothing and exit with 0.
  const env = { SYSTEMD_IGNORE_CHROOT: "1" };
  const timer = await attemptAsync(() => outputOf(programs, "systemctl", ["is-active", "ledger.timer"], { env }));
  return [
    ...pids.map((pid) => `ledger watch --keep-installed (process ${pid})`),
    ...(timer.ok && timer.value.trim() ? ["ledger.timer"] : []),
  ];
}
