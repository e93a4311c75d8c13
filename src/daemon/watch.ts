// The loop of `ledger watch`: it decides when a round runs, and hands each round's report to the exporters.

import { isDeepStrictEqual } from "node:util";
import { FINDINGS, identityOf } from "../doctor/findings.ts";
import { deadlineIn, readMoment, sleep } from "../host/clock.ts";
import { distinct, distinctBy } from "../host/collections.ts";
import { attempt, attemptAsync, FailureLog, messageOf, okValue } from "../host/failure.ts";
import { watchLinks } from "../netns/links.ts";
import type { ServiceWatch } from "../services/watch.ts";
import type { Journal } from "../store/journal.ts";
import { type Store, secondsSinceSweep } from "../store/store.ts";
import type { CommandEnv, Env } from "../sweep/env.ts";
import type { ChangeResult } from "../sweep/results.ts";
import type { ListScope } from "../writers/driver.ts";
import { cachingRounds } from "./cached-round.ts";
import type { Exporter, RoundReport } from "./exporters/exporter.ts";
import { followJournal } from "./follow.ts";
import type { InstallProgress } from "./keep-installed.ts";
import type { Outage } from "./outages.ts";
import { trackOutages } from "./outages.ts";
import { type RoundOptions, withServices } from "./round.ts";
import { filesToWatch, haveLeftCleanly, onFileChange, type Trigger, trackMounts } from "./triggers.ts";

const JITTER = 0.1;
const WHOLE_TABLE_SECONDS = 3600;
/** Each wake-up costs a virtual machine half a millisecond, so the triggers of a quiet node are polled less often. */
const POLL_MS = { soonAfterRound: 200, atRest: 1000 };
/** The shortest pause before a triggered round. It merges a burst of changes, such as a drain, into a few rounds. */
const LEAST_REST_MS = 1000;
/**
 * The next round comes this soon in three cases:
 * - A finding is new, and may not last.
 * - A removal was deferred because its writer was busy.
 * - A triggered round left an owner unsure, because a runtime learns of a death later than the kernel does.
 */
const FOLLOW_UP_MS = 5000;

export interface Watch extends Omit<RoundOptions, "keys" | "watched" | "progress" | "depth" | "onResults"> {
  services?: ServiceWatch;
  /** Asked for each round, because the Node's label and the DaemonSet can change the mode. */
  modeInputs(): Pick<RoundOptions, "keys" | "watched">;
  /** The watch runs in a pod, so the kubelet restarts it when it exits. */
  isInPod?: boolean;
  /** Called for each round, because the conflist and its settings can change. */
  open(): Promise<CommandEnv>;
  /** Counts the errors of a round for which `open` failed. */
  store: Store;
  exporters: Exporter[];
}

/** What a watch remembers between rounds. */
interface WatchState extends InstallProgress {
  last?: RoundReport;
  /** That of the last round that could open one. */
  env?: Env;
  takeRound: ReturnType<typeof cachingRounds>;
  journal?: { dataDir: string; follow: ReturnType<typeof followJournal> };
}

interface Wait {
  leastMs: number;
  mostMs: number;
  /** Nothing has happened lately, so the triggers are polled less often. */
  isQuiet: boolean;
}

export async function watchUntil(stopped: AbortSignal, intervalMs: number, watch: Watch): Promise<void> {
  const links = attempt(watchLinks);
  const state: WatchState = { takeRound: cachingRounds() };
  // A round that begins after the stop must not install, because the pod may have uninstalled in the meantime.
  const untilStopped = {
    ...watch,
    get install() {
      return stopped.aborted ? undefined : watch.install;
    },
  };
  const mounts = watch.isInPod ? trackMounts() : undefined;
  let nextWholeTable = deadlineIn(0);
  let wasTriggered = false;
  let knownFindings = new Set<string>();
  while (!stopped.aborted) {
    const lost = mounts?.lost();
    if (lost) throw new Error(`${lost} has become read-only in this pod, which must restart to have it mounted again`);
    // Only a listing of the whole table shows whether iptables can list it again.
    const isIncompatible = state.last?.status?.findings.some(({ code }) => code === "incompatible-table");
    const depth = nextWholeTable() === 0 || isIncompatible ? "table" : "withMasquerade";
    if (depth === "table") nextWholeTable = deadlineIn(WHOLE_TABLE_SECONDS * 1000);

    // The triggers are set up before the round reads anything, so that no change is missed in between.
    const triggers: Trigger[] = links.ok ? [onLostLink(links.value, state)] : [];
    const started = performance.now();
    const modeInputs = watch.modeInputs();
    triggers.push(() => !isDeepStrictEqual(watch.modeInputs(), modeInputs) || mounts?.lost() !== undefined);

    state.last = await reportedRound(untilStopped, state, { depth, wasTriggered }, (env) => {
      mounts?.note(env);
      triggers.push(onFileChange(filesToWatch(env)), () => watch.services?.hasNews() ?? false);
      if (!links.ok) env.failures.warn("source-failed", `cannot watch the links: ${links.error.message}`);
    });

    const { status } = state.last;
    // Triggered rounds take at most a third of the time, however slow the node is.
    const restMs = Math.max(LEAST_REST_MS, depth === "table" ? 0 : 2 * (performance.now() - started));
    const periodMs = intervalMs * (1 + JITTER * (2 * Math.random() - 1));
    const findings = status?.findings.map(identityOf) ?? [];
    const needsFollowUp: boolean =
      findings.some((finding) => !knownFindings.has(finding)) ||
      state.last.results.some(({ status }) => status === "deferred") ||
      (wasTriggered && (status?.verdicts.includes("unsure") ?? true));
    knownFindings = new Set(findings);
    const followUpMs = Math.min(periodMs, Math.max(restMs, FOLLOW_UP_MS));
    wasTriggered = await waitForRound(stopped, triggers, {
      leastMs: restMs,
      mostMs: needsFollowUp ? followUpMs : periodMs,
      isQuiet: !needsFollowUp && !wasTriggered,
    });
  }
}

/**
 * `watch --once`. A timer starts a new process each time, so the time of the last listing of the whole table comes from
 * the data directory.
 */
export function watchOnce(watch: Watch): Promise<RoundReport> {
  const isDue = secondsSinceSweep(watch.store, "whole", readMoment()) > WHOLE_TABLE_SECONDS;
  return reportedRound(watch, { takeRound: cachingRounds() }, { depth: isDue ? "table" : "withMasquerade" });
}

/**
 * Fires when a link has gone. After an ordinary stop it fires only if a port is dead, because the stop may have freed
 * it.
 */
function onLostLink(lostLinks: () => number[] | undefined, state: WatchState): Trigger {
  // Discard the links that have gone so far, because the round that is about to start covers them.
  lostLinks();
  return async () => {
    const lost = lostLinks();
    const { env, last } = state;
    const findings = last?.status?.findings;
    if (lost?.length === 0) return false;
    if (!lost || !env || !findings || findings.some(({ code }) => FINDINGS[code].isDeadPort)) return true;
    return !okValue(await attemptAsync(() => haveLeftCleanly(distinct(lost), env)));
  };
}

/** Returns whether a trigger ended the wait. */
async function waitForRound(stopped: AbortSignal, triggers: Trigger[], { leastMs, mostMs, isQuiet }: Wait) {
  const due = deadlineIn(mostMs);
  const isSoon = deadlineIn(isQuiet ? 0 : FOLLOW_UP_MS);
  await sleep(Math.min(leastMs, mostMs), stopped);
  while (due() > 0 && !stopped.aborted) {
    for (const hasFired of triggers) if (await hasFired()) return true;
    await sleep(Math.min(isSoon() > 0 ? POLL_MS.soonAfterRound : POLL_MS.atRest, due()), stopped);
  }
  return false;
}

/** Runs one round, and hands its report to the exporters even if it broke off. */
async function reportedRound(
  watch: Watch,
  state: WatchState,
  { depth, wasTriggered = false }: { depth: ListScope["depth"]; wasTriggered?: boolean },
  prepare?: (env: Env) => void,
): Promise<RoundReport> {
  const failures = new FailureLog();
  let { store } = watch;
  let results: ChangeResult[] = [];
  let outages: Outage[] | undefined;
  const round = await attemptAsync(async () => {
    const env = { ...(await watch.open()), failures };
    prepare?.(env);
    state.env = env;
    store = env.store;
    state.journal = followerOf(env, state.journal);
    const journal: Journal = (events) => {
      env.store.journal(events);
      for (const exporter of watch.exporters) exporter.changed?.(events);
    };
    const onResults = (swept: ChangeResult[]) => {
      results = swept;
    };
    const options = { ...watch, ...watch.modeInputs(), progress: state, depth, onResults };
    const logged = { ...env, store: { ...store, journal } };
    const taken = await state.takeRound(logged, options, wasTriggered);
    results = taken.results;
    const tracked = attempt(() => trackOutages(logged, taken));
    if (!tracked.ok) failures.warn("store-failed", `cannot keep track of outages: ${tracked.error.message}`);
    outages = okValue(tracked);
    return watch.services ? withServices(taken, watch.services.latest(env.programs.path)) : taken.status;
  });
  if (!round.ok) failures.problem("cut-short", round.error.message);
  const followed = await attemptAsync(() => state.journal?.follow());
  if (!followed.ok) failures.warn("store-failed", `cannot follow the journal: ${followed.error.message}`);
  for (const message of watch.exporters.flatMap((exporter) => exporter.trouble?.() ?? []))
    failures.problem("export-failed", message);

  const status = okValue(round);
  const problems = distinctBy(failures.problems, messageOf);
  const report = {
    store,
    status,
    results,
    outages,
    problems,
    warnings: failures.warnings,
    journalled: okValue(followed) ?? [],
  };
  store.raiseTally("errors", problems.length);
  for (const exporter of watch.exporters) exporter.roundEnded(report);
  return report;
}

/** A journal that cannot be followed must not stop the sweep. The next round tries again. */
function followerOf(env: Env, known: WatchState["journal"]): WatchState["journal"] {
  const { dataDir } = env.settings;
  if (env.isDryRun || known?.dataDir === dataDir) return known;
  const opened = attempt(() => followJournal(env));
  if (!opened.ok) env.failures.warn("store-failed", `cannot follow the journal: ${opened.error.message}`);
  return opened.ok ? { dataDir, follow: opened.value } : undefined;
}
