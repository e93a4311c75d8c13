// `watch --check-services`. It runs beside the rounds, so neither the API server nor a long listing delays a sweep.

import { sleep } from "../host/clock.ts";
import { attemptAsync, okValue, type Reading } from "../host/failure.ts";
import type { Api } from "../kube/api.ts";
import { mirrorCluster } from "../kube/mirror.ts";
import { checkServices, type ServiceCheck } from "./check.ts";

/** Spend at most 1% of the time listing, because in legacy mode a listing also blocks kube-proxy. */
const PAUSE_PER_LISTING = 100;

export interface ServiceWatch {
  /**
   * The first call starts the checks. Undefined until a check has ended. `path` is where to look for iptables and nft.
   */
  latest(path: string[]): Reading<ServiceCheck>;
  /** Whether the result has changed since the last call of `latest`. */
  hasNews(): boolean;
}

export function watchServices(api: Api, node: string, intervalMs: number): ServiceWatch {
  let latest: Reading<ServiceCheck>;
  let path: string[] | undefined;
  let hasNews = false;
  const summaryOf = (reading: Reading<ServiceCheck>) => [reading?.ok, ...(okValue(reading)?.confirmed ?? [])].join();

  async function keepChecking(): Promise<never> {
    const readState = mirrorCluster(api, node);
    for (;;) {
      const { confirmed } = okValue(latest) ?? {};
      const before = summaryOf(latest);
      latest = await attemptAsync(() =>
        checkServices({ api, path: path ?? [], readState, isMirrored: true }, { confirmed }),
      );
      hasNews ||= summaryOf(latest) !== before;
      await sleep(Math.max(intervalMs, PAUSE_PER_LISTING * (okValue(latest)?.listingMs ?? 0)));
    }
  }

  return {
    latest(currentPath) {
      const isFirst = !path;
      path = currentPath;
      if (isFirst) void keepChecking();
      hasNews = false;
      return latest;
    },
    hasNews: () => hasNews,
  };
}
