// Reads what decides how a sweep treats each network.

import { type Mode, parseSettings } from "../cni/settings.ts";
import { type Chain, ledgerEntryOf } from "../config/chains.ts";
import { memoized, once } from "../host/collections.ts";
import { attempt } from "../host/failure.ts";
import { goodRecords } from "../store/record.ts";
import { watchedMode } from "../store/store.ts";
import { type Actor, effectiveMode, type ModeInForce, type ModeSources } from "../verdict/mode.ts";
import type { Env } from "./env.ts";

export interface Policy extends ModeInForce {
  collectAll: boolean;
}

/** The key in `store.last` that keeps a replayed entry from changing rules, until the next install. */
export const UNINSTALLED = "uninstall";

/** Nothing is read until a policy is asked for, which most sweeps never do. `watched` overrules the stored heartbeat. */
export function policiesOf(env: Env, actor: Actor, watched?: Mode): (network?: string) => Policy {
  const { store, dataplane, cni, settings } = env;
  const readSources = once(
    (): ModeSources => ({
      conf: attempt(cni),
      records: attempt(() => goodRecords(store.readRecords())),
      hostMode: attempt(() => store.hostMode.readOrThrow("current")?.mode),
      installed: attempt(() => ({
        entry: store.installation.readOrThrow("current")?.entry,
        isUninstalled: store.last.readOrThrow(UNINSTALLED) !== undefined,
      })),
      watched: watched ?? watchedMode(store, dataplane.now()),
    }),
  );
  return memoized((network?: string) => {
    const sources = readSources();
    const { conf } = sources;
    const isCalls = actor.call !== undefined && network === actor.call.network;
    const collectAll = isCalls ? settings.collectAll : conf.ok && collectsAll(conf.value.chains, network);
    return { ...effectiveMode(network, actor, sources), collectAll };
  });
}

export function collectsAll(chains: Chain[], network?: string): boolean {
  const [entry] = chains.flatMap(
    (chain) => (chain.name === network && chain.kind !== "cached" && ledgerEntryOf(chain)) || [],
  );
  return entry !== undefined && parseSettings(entry).settings.collectAll;
}
