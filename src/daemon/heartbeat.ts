// Tells the plugin that its DaemonSet's watch lives, and whether it may enforce. See store/heartbeat.ts.

import type { Mode } from "../cni/settings.ts";
import { deadlineIn, readMoment, sleep } from "../host/clock.ts";
import { attempt } from "../host/failure.ts";
import { HEARTBEAT, type Store } from "../store/store.ts";
import type { OwnDaemonSet } from "./daemon-set.ts";
import type { Exporter } from "./exporters/exporter.ts";
import type { Log } from "./exporters/log.ts";

const LOOK_MS = 1000;
const BEAT_MS = 15_000;

interface Heartbeat extends Exporter {
  /** Whether the DaemonSet holds this pod back. */
  forcesReport(): boolean;
}

/** Resolves after the first beat. It runs beside the rounds, since one of those can take longer than an entry lasts. */
export async function startHeartbeat(
  stopped: AbortSignal,
  { daemonSet, log, mode, ...first }: { daemonSet: OwnDaemonSet; log: Log; mode?: Mode; store: Store },
): Promise<Heartbeat> {
  let { store } = first;
  // A pod that a stalled rollout has left behind may restart while the API server is down.
  let veto = store.last.read(HEARTBEAT)?.veto;
  let next = deadlineIn(0);
  let failure: string | undefined;

  async function beat(): Promise<void> {
    const before = veto;
    const state = await daemonSet.state();
    if (stopped.aborted) return;
    veto = mode === "report" ? undefined : state ? state.forcesReport : veto;
    if (veto !== before)
      log.write({ event: "mode", mode: veto ? "report" : mode, reason: veto ?? "its own flags hold again" });
    if (veto === before && next() > 0) return;
    const allowed = veto ? "report" : (mode ?? "enforce");
    const written = attempt(() => store.last.write(HEARTBEAT, { ...readMoment(), mode: allowed, veto }));
    failure = written.ok ? undefined : `cannot tell the plugin that ledger watch lives: ${written.error.message}`;
    next = deadlineIn(written.ok ? BEAT_MS : 0);
  }

  async function keepBeating(): Promise<void> {
    for (await sleep(LOOK_MS, stopped); !stopped.aborted; await sleep(LOOK_MS, stopped)) await beat();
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
