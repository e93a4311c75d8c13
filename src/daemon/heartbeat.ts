// Tells the plugin that the DaemonSet's watch is running, and whether it may enforce. `watchedMode` reads the
// heartbeat.

import type { Mode } from "../cni/settings.ts";
import { deadlineIn, readMoment, sleep } from "../host/clock.ts";
import { attempt } from "../host/failure.ts";
import { HEARTBEAT, type Store } from "../store/store.ts";
import type { OwnDaemonSet } from "./daemon-set.ts";
import type { Exporter } from "./exporters/exporter.ts";
import type { Log } from "./exporters/log.ts";

const POLL_MS = 1000;
const BEAT_MS = 15_000;

interface Heartbeat extends Exporter {
  /** Whether the DaemonSet's state forces this pod into report mode. */
  forcesReport(): boolean;
}

/**
 * Resolves after the first beat. The beats run beside the rounds, because a round can take longer than a beat is valid.
 */
export async function startHeartbeat(
  stopped: AbortSignal,
  { daemonSet, log, mode, ...initial }: { daemonSet: OwnDaemonSet; log: Log; mode?: Mode; store: Store },
): Promise<Heartbeat> {
  let { store } = initial;
  // Why report mode is forced. It starts from the stored reason, because a pod that a stalled rollout has left behind
  // may restart while the API server is down.
  let veto = store.last.read(HEARTBEAT)?.veto;
  let nextBeat = deadlineIn(0);
  let failure: string | undefined;

  async function beat(): Promise<void> {
    const before = veto;
    const state = await daemonSet.state();
    if (stopped.aborted) return;
    if (mode === "report") veto = undefined;
    else if (state) veto = state.forcesReport;
    if (veto !== before)
      log.write({ event: "mode", mode: veto ? "report" : mode, reason: veto ?? "this pod's own flags apply again" });
    if (veto === before && nextBeat() > 0) return;
    const allowed = veto ? "report" : (mode ?? "enforce");
    const written = attempt(() => store.last.write(HEARTBEAT, { ...readMoment(), mode: allowed, veto }));
    failure = written.ok ? undefined : `cannot tell the plugin that ledger watch is running: ${written.error.message}`;
    nextBeat = deadlineIn(written.ok ? BEAT_MS : 0);
  }

  async function keepBeating(): Promise<void> {
    for (await sleep(POLL_MS, stopped); !stopped.aborted; await sleep(POLL_MS, stopped)) await beat();
  }

  await beat();
  void keepBeating();
  return {
    forcesReport: () => veto !== undefined,
    roundEnded(report) {
      store = report.store;
    },
    trouble: () => failure ?? daemonSet.trouble(),
  };
}
