// `watch --check-services`. It runs beside the rounds, so neither the API server nor a long listing delays a sweep.

import { sleep } from "../host/clock.ts";
import { attemptAsync, okValue, type Reading } from "../host/failure.ts";
import type { Api } from "../kube/api.ts";
import { mirrorCluster } from "../kube/mirror.ts";
import { checkServices, type ServiceCheck } from "./check.ts";

/** Listing takes at most a hundredth of the time, since in legacy mode it also holds kube-proxy up. */
const REST_PER_LISTING = 100;

export interface ServiceWatch {
  /** The first call starts the checks. Skipped until one has ended. `path` is where iptables and nft are. */
  latest(path: string[]): Reading<ServiceCheck>;
  hasNews(): boolean;
}

export function watchServices(api: Api, node: string, intervalMs: number): ServiceWatch {
  let latest: Reading<ServiceCheck>;
  let path: string[] | undefined;
  let hasNews = false;
  const gistOf = (reading: Reading<ServiceCheck>) => [reading?.ok, ...(okValue(reading)?.confirmed ?? [])].join();

  async function keepChecking(): Promise<never> {
    const readState = mirrorCluster(api, node);
    for (;;) {
      const { confirmed } = okValue(latest) ?? {};
      const before = gistOf(latest);
      latest = await attemptAsync(() =>
        checkServices({ api, path: path ?? [], readState, isCopy: true }, { confirmed }),
      );
      hasNews ||= gistOf(latest) !== before;
      await sleep(Math.max(intervalMs, REST_PER_LISTING * (okValue(latest)?.listingMs ?? 0)));
    }
  }

  return {
    latest(current) {
      const isFirst = !path;
      path = current;
      if (isFirst) void keepChecking();
      hasNews = false;
      return latest;
    },
    hasNews: () => hasNews,
  };
}
