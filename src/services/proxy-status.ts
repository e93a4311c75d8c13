// Reads kube-proxy's status from its metrics port. kube-proxy may be down or listen elsewhere, so callers must work
// without it.

import { get, type IncomingMessage } from "node:http";
import { text } from "node:stream/consumers";
import { deadlineIn, sleep } from "../host/clock.ts";
import { attemptAsync } from "../host/failure.ts";
import { minorOf } from "../kube/objects.ts";

const METRICS_URL = "http://127.0.0.1:10249/metrics";
const REQUEST_TIMEOUT_MS = 2000;
const POLL_MS = 500;
/** How much longer than the minimum to wait for a kube-proxy that has changes queued. */
const MAX_EXTRA_WAIT_MS = 30_000;

interface ProxyStatus {
  minor?: number;
  /** When the latest sync of each IP family ended, as Unix time in seconds. */
  syncs: number[];
  hasQueuedChanges: boolean;
  servesExternalIps: boolean;
}

export async function askProxy(): Promise<ProxyStatus | undefined> {
  const metrics = await attemptAsync(async () =>
    text(
      await new Promise<IncomingMessage>((resolve, reject) =>
        get(METRICS_URL, { signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS) }, resolve).on("error", reject),
      ),
    ),
  );
  if (!metrics.ok || !metrics.value.includes("\nkubeproxy_")) return undefined;
  const samples = (name: string) =>
    [...metrics.value.matchAll(new RegExp(`^kubeproxy_sync_proxy_rules_${name}\\S* (\\S+)$`, "gm"))].map(([, value]) =>
      Number(value),
    );
  const syncs = samples("last_timestamp_seconds");
  return {
    minor: minorOf(/^kubernetes_build_info.*git_version="([^"]*)"/m.exec(metrics.value)?.[1]),
    syncs,
    servesExternalIps: !/^kubernetes_feature_enabled\{name="AllowServiceExternalIPs".* 0$/m.test(metrics.value),
    hasQueuedChanges:
      samples("last_queued_timestamp_seconds").some((queued, family) => queued > (syncs[family] ?? 0)) ||
      samples("\\w+_changes_pending").some((pending) => pending > 0),
  };
}

/**
 * Waits until kube-proxy should have written every change that it knew of when this was called. That is so when it has
 * nothing queued, or when two more syncs have ended, because the second began after the call. The second test is for
 * busy clusters, which always have something queued.
 */
export async function awaitSync(minWaitMs: number): Promise<void> {
  const minWaitLeft = deadlineIn(minWaitMs);
  const maxWaitLeft = deadlineIn(minWaitMs + MAX_EXTRA_WAIT_MS);
  const syncTimes = new Set<number>();
  for (; maxWaitLeft() > 0; await sleep(POLL_MS)) {
    const status = await askProxy();
    if (status?.syncs[0] !== undefined) syncTimes.add(status.syncs[0]);
    if (minWaitLeft() === 0 && (!status?.hasQueuedChanges || syncTimes.size > 2)) return;
  }
}
