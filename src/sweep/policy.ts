// A network's policy: whether a sweep may change its rules, and whether it also collects ipMasq rules and leases. This
// file reads the sources, and verdict/mode.ts decides the mode.

import { parseSettings } from "../cni/settings.ts";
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

/**
 * The key of the note in `store.last` that `uninstall` writes. Until the next install, that note stops a call with a
 * replayed entry from changing rules.
 */
export const UNINSTALLED = "uninstall";

/**
 * Returns a function that gives a network's policy. It reads the sources on first use, because most sweeps need no
 * policy. `watched` overrides the stored heartbeat.
 */
export function policiesOf(env: Env, actor: Actor, watched?: ModeInForce): (network?: string) => Policy {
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
    const isNetworkOfCall = actor.call !== undefined && network === actor.call.network;
    const collectAll = isNetworkOfCall ? settings.collectAll : conf.ok && collectsAll(conf.value.chains, network);
    return { ...effectiveMode(network, actor, sources), collectAll };
  });
}

export function collectsAll(chains: Chain[], network?: string): boolean {
  const [entry] = chains
    .filter(({ name, kind }) => name === network && kind !== "cached")
    .flatMap((chain) => ledgerEntryOf(chain) ?? []);
  return entry !== undefined && parseSettings(entry).settings.collectAll;
}
