// What kube-proxy says of itself on its metrics port. It may be down or listen elsewhere, so all of this is optional.

import { get, type IncomingMessage } from "node:http";
import { text } from "node:stream/consumers";
import { deadlineIn, sleep } from "../host/clock.ts";
import { attemptAsync } from "../host/failure.ts";
import { minorOf } from "../kube/objects.ts";

const METRICS = "http://127.0.0.1:10249/metrics";
const ASK_MS = 2000;
const POLL_MS = 500;
/** For a kube-proxy that has changes queued, beyond the least wait. */
const PATIENCE_MS = 30_000;

interface ProxyStatus {
  minor?: number;
  /** When each family's latest sync ended, in seconds of the wall clock. */
  syncs: number[];
  hasQueue: boolean;
  servesExternalIps: boolean;
}

export async function askProxy(): Promise<ProxyStatus | undefined> {
  const asked = await attemptAsync(async () =>
    text(
      await new Promise<IncomingMessage>((resolve, reject) =>
        get(METRICS, { signal: AbortSignal.timeout(ASK_MS) }, resolve).on("error", reject),
      ),
    ),
  );
  if (!asked.ok || !asked.value.includes("\nkubeproxy_")) return undefined;
  const samples = (name: string) =>
    [...asked.value.matchAll(new RegExp(`^kubeproxy_sync_proxy_rules_${name}\\S* (\\S+)$`, "gm"))].map(([, value]) =>
      Number(value),
    );
  const syncs = samples("last_timestamp_seconds");
  return {
    minor: minorOf(/^kubernetes_build_info.*git_version="([^"]*)"/m.exec(asked.value)?.[1]),
    syncs,
    servesExternalIps: !/^kubernetes_feature_enabled\{name="AllowServiceExternalIPs".* 0$/m.test(asked.value),
    hasQueue:
      samples("last_queued_timestamp_seconds").some((queued, family) => queued > (syncs[family] ?? 0)) ||
      samples("\\w+_changes_pending").some((pending) => pending > 0),
  };
}

/**
 * Waits until kube-proxy should have written all that it knew at the call: it has nothing queued, or two syncs have ended,
 * of which the second began since. A busy cluster always has something queued.
 */
export async function awaitSync(leastMs: number): Promise<void> {
  const least = deadlineIn(leastMs);
  const most = deadlineIn(leastMs + PATIENCE_MS);
  const ends = new Set<number>();
  for (; most() > 0; await sleep(POLL_MS)) {
    const status = await askProxy();
    if (status?.syncs[0] !== undefined) ends.add(status.syncs[0]);
    if (least() === 0 && (!status?.hasQueue || ends.size > 2)) return;
  }
}
