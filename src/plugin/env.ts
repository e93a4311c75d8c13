// The environment of a plugin call, which the follow-up process uses too.

import * as z from "zod/mini";
import { describePorts } from "../cni/ports.ts";
import type { Environment } from "../cni/protocol.ts";
import { type Mode, modeUnderWatch, type Settings } from "../cni/settings.ts";
import { readConfDir } from "../config/conf-dir.ts";
import { detectPlatform } from "../config/platforms.ts";
import { type Deadline, readMoment } from "../host/clock.ts";
import { attempt, Failure, FailureLog, okValue } from "../host/failure.ts";
import { shortHash } from "../host/hash.ts";
import { programsOn, STANDARD_PATH, splitPath } from "../host/programs.ts";
import { shortId } from "../host/text.ts";
import { inodeOf } from "../netns/identity.ts";
import type { Journal } from "../store/journal.ts";
import type { SweepRequest } from "../store/spool.ts";
import { HEARTBEAT, openStore, type Store, watchedMode } from "../store/store.ts";
import { type Budget, budgetOf, type Env, openDataplane } from "../sweep/env.ts";

export interface PluginEnv extends Env {
  /** The network whose conflist entry gave the settings. */
  network: string;
  /** A hash of all that a sweep depends on. Calls with the same key share a spool, and sweep for one another. */
  spoolKey(): string;
}

interface PluginEnvOptions {
  network: string;
  settings: Settings;
  variables: Environment;
  budget: Budget;
}

/** A request to sweep the whole node, with no call as evidence. */
export const WHOLE_NODE: SweepRequest = { owners: "all", forwards: [] };

export function openPluginEnv(
  { network, settings: configured, variables, budget }: PluginEnvOptions,
  journal: Journal,
  deadline: Deadline,
): PluginEnv {
  const store = openStore(configured.dataDir, journal);
  const watched = configured.requireWatch ? watchedOrLapsed(store) : undefined;
  const settings = { ...configured, mode: modeUnderWatch(configured, watched) };
  // portmap was given this same PATH, so it leads to the iptables that portmap used.
  const path = splitPath(variables.PATH);
  const programs = programsOn(path.length > 0 ? path : STANDARD_PATH, deadline);
  const cni = () => {
    const confDir = store.installation.read("current")?.confDir ?? detectPlatform().confDir;
    return { confDir, ...readConfDir(confDir), binDirs: splitPath(variables.CNI_PATH) };
  };
  const spoolKey = () => {
    const namespaces = (["net", "mnt", "pid"] as const).map((kind) => inodeOf("self", kind));
    return shortHash(JSON.stringify([network, settings, programs.path, namespaces]), 16);
  };
  const base = { caller: "plugin", settings, store, programs, budget, failures: new FailureLog(), cni } as const;
  return { ...base, dataplane: openDataplane(base), network, spoolKey };
}

/** Reads LEDGER_BUDGET_MS. A bad value must not fail a pod, so it gives the default budget and a complaint. */
export function budgetIn({ LEDGER_BUDGET_MS: written }: Environment): { budget: Budget; complaint?: string } {
  if (!written) return { budget: budgetOf() };
  const parsed = z.coerce.number().check(z.gte(500), z.lte(600_000)).safeParse(written);
  const complaint = "LEDGER_BUDGET_MS is ignored: it must be a number from 500 to 600000";
  return parsed.success ? { budget: budgetOf(parsed.data) } : { budget: budgetOf(), complaint };
}

/** The warning for a request that no sweep has served. */
export function unservedWarning({ call, forwards }: SweepRequest, why: string): Failure {
  return call?.verb === "ADD" && forwards.length > 0
    ? new Failure("port-blocked", `${describePorts(forwards)} of ${shortId(call.id)} may be blocked: ${why}`, {
        retry: true,
      })
    : new Failure("rules-left", `dead rules may remain: ${why}`, { retry: true });
}

export const needsRetry = ({ retry }: Failure): boolean => retry === true;

/** Runs a step on the data directory. A failure is logged and not thrown, so that the later steps still run. */
export function tryTo<Value>({ failures }: PluginEnv, what: string, step: () => Value): Value | undefined {
  const done = attempt(step);
  if (!done.ok) failures.problem("store-failed", `cannot ${what}: ${done.error.message}`);
  return okValue(done);
}

/**
 * The mode that the DaemonSet's watch allows. A lapsed heartbeat is deleted, because it would otherwise let the entry
 * enforce for the first minutes after every later boot.
 */
function watchedOrLapsed(store: Store): Mode | undefined {
  const watched = attempt(() => {
    const mode = watchedMode(store, readMoment())?.mode;
    if (mode || store.last.read(HEARTBEAT)?.mode !== "enforce") return mode;
    store.last.remove(HEARTBEAT);
    const reason = "the DaemonSet's watch has not run lately, so no rule is changed until it is back";
    store.journal([{ event: "warning", code: "lapsed", reason }]);
    return undefined;
  });
  return okValue(watched);
}
