// Who could still call the plugin once no chain names it.

import { describePod } from "../cni/args.ts";
import type { CachedAttachment } from "../cni/attachment.ts";
import { isMultus, ledgerEntriesIn } from "../cni/multus.ts";
import type { Chain } from "../config/chains.ts";
import { attemptAsync } from "../host/attempt.ts";
import { distinct } from "../host/collections.ts";
import { outputOf } from "../host/programs.ts";
import { contentOf } from "../host/reading.ts";
import { shortId } from "../host/text.ts";
import { argumentsOf, processName } from "../netns/processes.ts";
import type { Env } from "../sweep/env.ts";
import type { Survey } from "../verdict/inquiry.ts";
import { judge } from "../verdict/judge.ts";
import { ownerOfCached } from "../verdict/owners.ts";

/** The pods whose DEL may replay a cached chain that names `ledger`. CRI-O, podman, Nomad and Multus do that. */
export function replayingPods({ facts }: Survey, chains: Chain[]): string[] {
  const isUnderMultus = (id: string) => facts.cacheOf(id).some(({ conflist }) => conflist?.plugins.some(isMultus));

  const mayReplay = (cached: CachedAttachment) => {
    const { id, network, conflist } = cached;
    if (conflist && ledgerEntriesIn(conflist.plugins).length === 0) return false;
    const listed = facts.listedAs(id).map(({ runtime }) => runtime.runtime);
    // A runtime sends a DEL for what it lists, dead or not.
    if (listed.length > 0) return isUnderMultus(id) || !listed.every((runtime) => USE_CURRENT_CHAIN.test(runtime));
    if (chains.some(({ name, kind }) => name === network && kind === "nerdctl")) return false;
    return judge(ownerOfCached(cached, facts), facts).verdict !== "stale";
  };
  return distinct(facts.cache.filter(mayReplay).map(({ pod, id }) => (pod ? describePod(pod) : shortId(id))));
}

const USE_CURRENT_CHAIN = /^(containerd|docker|cri-dockerd|dockershim)$/i;

/** What would install it again. */
export async function findKeepers({ programs }: Env, { facts }: Survey): Promise<string[]> {
  const keeps = (args: string[]) =>
    args.includes("watch") && args.includes("--keep-installed") && !args.includes("--dry-run");
  const pids = (contentOf(facts.evidence.processes)?.hostPids ?? []).filter(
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
