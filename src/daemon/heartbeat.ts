// Tells the plugin that the DaemonSet's watch is running, and whether it may enforce. `watchedMode` reads the
// heartbeat.

import { isDeepStrictEqual } from "node:util";
import type { Mode } from "../cni/settings.ts";
import { deadlineIn, readMoment, sleep } from "../host/clock.ts";
import { attempt } from "../host/failure.ts";
import { whyLabelIsIgnored } from "../kube/nodes.ts";
import { HEARTBEAT, type Store } from "../store/store.ts";
import { type DesiredState, type ModeInForce, modeOfPod } from "../verdict/mode.ts";
import type { OwnDaemonSet } from "./daemon-set.ts";
import type { Exporter } from "./exporters/exporter.ts";
import type { Log } from "./exporters/log.ts";

const POLL_MS = 1000;
const BEAT_MS = 15_000;

const ENTRY_DECIDES: ModeInForce = { mode: "enforce", because: "the DaemonSet sets no other mode" };

export interface Heartbeat extends Exporter {
  /** The mode that the entry must get, if any, and the mode that the heartbeat allows. */
  modes(): { entry?: Mode; watched: ModeInForce };
}

/**
 * Resolves after the first beat. The beats run beside the rounds, because a round can take longer than a beat is valid.
 */
export async function startHeartbeat(
  stopped: AbortSignal,
  { daemonSet, log, mode: flag, ...initial }: { daemonSet: OwnDaemonSet; log: Log; mode?: Mode; store: Store },
): Promise<Heartbeat> {
  let { store } = initial;
  // The stored state holds until the API server gives a new one, because a pod may restart while that is down.
  const { label, unwanted, veto } = store.last.read(HEARTBEAT) ?? {};
  let desired: DesiredState = { label, unwanted, veto };
  let decided: ModeInForce | undefined = flag && modeOfPod({ label: "unset" }, flag);
  let nextBeat = deadlineIn(0);
  let failure: string | undefined;
  let complaint: string | undefined;

  function checkLabel(): void {
    const [before, node] = [complaint, daemonSet.node()];
    complaint = node && whyLabelIsIgnored(node);
    if (complaint && complaint !== before) log.write({ event: "warning", reason: complaint });
  }

  async function beat(): Promise<void> {
    const latest = { ...desired, ...(await daemonSet.desired()) };
    checkLabel();
    if (stopped.aborted || (isDeepStrictEqual(latest, desired) && nextBeat() > 0)) return;
    const before = decided;
    desired = latest;
    decided = modeOfPod(desired, flag);
    const watched = decided ?? ENTRY_DECIDES;
    if (!isDeepStrictEqual(decided, before)) log.write({ event: "mode", mode: decided?.mode, reason: watched.because });
    const written = attempt(() => store.last.write(HEARTBEAT, { ...readMoment(), ...desired, ...watched }));
    // On a full disk, the earlier heartbeat would let the plugin and the next pod go on enforcing.
    if (!written.ok && watched.mode === "report") attempt(() => store.last.remove(HEARTBEAT));
    failure = written.ok ? undefined : `cannot tell the plugin that ledger watch is running: ${written.error.message}`;
    nextBeat = deadlineIn(written.ok ? BEAT_MS : 0);
  }

  async function keepBeating(): Promise<void> {
    for (await sleep(POLL_MS, stopped); !stopped.aborted; await sleep(POLL_MS, stopped)) await beat();
  }

  await beat();
  void keepBeating();
  return {
    modes: () => ({ entry: decided?.mode, watched: decided ?? ENTRY_DECIDES }),
    roundEnded(report) {
      store = report.store;
    },
    trouble: () => failure ?? daemonSet.trouble(),
    whyOutOfTouch: daemonSet.trouble,
  };
}
