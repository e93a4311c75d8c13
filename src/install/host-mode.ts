// The mode of a host that has no conflist to hold one, as under netavark or Nomad. It counts for every network.

import type { Mode } from "../cni/settings.ts";
import type { ConfDir } from "../config/chains.ts";
import type { Env } from "../sweep/env.ts";

export const hasNoConflist = ({ chains, invalid, callsNoPlugin }: ConfDir): boolean =>
  callsNoPlugin === true || (invalid.length === 0 && chains.every(({ kind }) => kind === "cached"));

export function storeHostMode({ store }: Env, mode: Mode): void {
  store.journal([{ event: "install", reason: `stored ${mode} mode for this host` }]);
  store.hostMode.write("current", { mode });
}
