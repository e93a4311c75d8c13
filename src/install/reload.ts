// Has the runtimes load a changed chain, and asks them whether that worked.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { delegatesOf } from "../cni/conflist.ts";
import type { Chain } from "../config/chains.ts";
import { deadlineIn, sleep } from "../host/clock.ts";
import { tolerate } from "../host/failure.ts";
import { ABSENT, withTemporary } from "../host/files.ts";
import { askRuntimesAgain } from "../runtimes/layout.ts";
import { describeRuntime } from "../runtimes/runtime.ts";
import { outdatedNetworks, type RuntimeStatus, type Statuses } from "../runtimes/status.ts";
import type { CommandEnv } from "../sweep/env.ts";

/**
 * How long a reaction to a change may take. containerd and CRI-O watch the directory, and a conflist's owner may too.
 * cri-dockerd reads it every 5 s.
 */
const RELOAD_MS = { owner: 500, watching: 1000, polling: 6000 };
const PATIENCE_MS = 8000;
const POLL_MS = 100;
/** A network that is not ready in this many polls in a row is broken, and not just reloading. */
const POLLS_TO_FAIL = 5;

export interface Confirmation {
  /**
   * - `loaded`: a runtime runs the changed chain as it is on disk.
   * - `untold`: no runtime reports a new fault, but none confirms that it runs the changed chain.
   * - `doubtful`: a runtime may still run the old chain.
   * - `broken`: a runtime that could start pods before the change no longer can.
   */
  state: "loaded" | "untold" | "doubtful" | "broken";
  reason: string;
}

/** `triggerReload` creates and deletes a temporary file whose name is derived from this path. */
export const reloadTriggerIn = (confDir: string): string => join(confDir, "ledger-reload");

/** Touches the conf directory. Runtimes watch only that, and so miss a change to a drop-in or to a symlink's target. */
export function triggerReload(confDir: string): void {
  // Where the directory is read-only, the confirmation shows whether it mattered.
  tolerate([...ABSENT, "EROFS"], () =>
    withTemporary(reloadTriggerIn(confDir), (temporary) => writeFileSync(temporary, "\n")),
  );
}

/** `before` holds the runtimes' statuses from before the change. */
export async function reload(env: CommandEnv, before: Statuses, networks: string[] = []): Promise<Confirmation> {
  triggerReload(env.layout.confDir);
  const withoutChains = before.answered.filter(({ cni }) => !cni?.chains);
  const reloadTimes = withoutChains.map(({ polls }) => RELOAD_MS[polls ? "polling" : "watching"]);
  const settled = deadlineIn(Math.max(networks.length > 0 ? RELOAD_MS.owner : 0, ...reloadTimes));
  const patience = deadlineIn(PATIENCE_MS);
  for (let failures = 0; ; ) {
    await sleep(POLL_MS);
    const confirmation = assess(before, await askRuntimesAgain(env), env.cni().chains, networks);
    const { state } = confirmation;
    failures = state === "broken" ? failures + 1 : 0;
    if (failures === POLLS_TO_FAIL || (state !== "broken" && patience() === 0)) return confirmation;
    if ((state === "loaded" || state === "untold") && settled() === 0) return confirmation;
  }
}

function assess(before: Statuses, now: Statuses, chains: Chain[], networks: string[]): Confirmation {
  const wasReady = ({ socket }: RuntimeStatus) =>
    before.answered.some((each) => each.socket === socket && !each.whyNotReady);
  const say = (state: Confirmation["state"], runtime: RuntimeStatus | Statuses["silent"][number], what: string) => ({
    state,
    reason: `${describeRuntime(runtime)} ${what}`,
  });
  const unready = now.answered.filter(({ whyNotReady }) => whyNotReady);
  const broken = unready.find(wasReady);
  if (broken) return say("broken", broken, `could no longer start pods: ${broken.whyNotReady}`);
  const outdated = now.answered.find((status) => outdatedNetworks(status, chains).length > 0);
  if (outdated) return say("doubtful", outdated, "still runs the old chain; restart it");
  if (now.silent[0]) return say("doubtful", now.silent[0], `does not say which chain it runs: ${now.silent[0].why}`);
  if (unready[0]) return say("untold", unready[0], `could not start pods before either: ${unready[0].whyNotReady}`);
  // containerd loads only its first conflist, and thick Multus reads its delegate by itself.
  const loadedBy = ({ cni }: RuntimeStatus) =>
    cni?.chains?.flatMap(({ name, plugins }) => [
      name,
      ...delegatesOf({ plugins, isList: true }).map(({ conflist }) => conflist.name),
    ]);
  const confirming = now.answered.find(
    (status) => loadedBy(status) && networks.every((each) => loadedBy(status)?.includes(each)),
  );
  if (confirming) return say("loaded", confirming, "has loaded the chain");
  return {
    state: "untold",
    reason: `no runtime here says whether it has loaded ${networks.join(" and ") || "the chain"}`,
  };
}
