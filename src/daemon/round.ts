// One round of `ledger watch`: stay installed, sweep, repair, and take stock.

import type { Mode } from "../config/settings.ts";
import { parseSettings } from "../config/settings.ts";
import { type Diagnosis, diagnose, withResults } from "../doctor/diagnose.ts";
import type { Finding, Result } from "../doctor/findings.ts";
import { mainChainOf, whyUnprotected } from "../doctor/protection.ts";
import { countChecked, serviceResults } from "../doctor/services.ts";
import type { ListScope } from "../firewall/rules.ts";
import { attempt, attemptAsync } from "../host/attempt.ts";
import { install } from "../install/install.ts";
import type { InstallRequest } from "../install/plan.ts";
import { planInstall } from "../install/plan.ts";
import { goodRecords } from "../store/record.ts";
import type { CommandEnv } from "../sweep/env.ts";
import { surveyNode } from "../sweep/gather.ts";
import type { Outcome } from "../sweep/outcome.ts";
import { flushPinnedFlows } from "../sweep/pinned-flows.ts";
import { networkPolicies, type Policy } from "../sweep/policy.ts";
import { findShortfalls, repair, repairFailures } from "../sweep/repair.ts";
import { sweep } from "../sweep/sweep.ts";
import { isLeftToPortmap } from "../verdict/calls/del.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { Verdict } from "../verdict/judge.ts";
import type { ServiceWatch } from "./services.ts";

export interface RoundOptions {
  dryRun: boolean;
  repairs: boolean;
  /** Removes and repairs nothing, even while no conflist can be given the entry that says so. */
  reportsOnly: boolean;
  /** Set to keep the entry and the binary in place. */
  install?: Omit<InstallRequest, "upgrades">;
  services?: ServiceWatch;
}

/** The node after a round's removals and repairs. */
export interface Snapshot extends Diagnosis {
  verdicts: Verdict[];
  /** That of the main chain's network. */
  mode: Mode;
  /** Why a new pod would not be protected. */
  unprotected?: string;
  /** Why some of the node's rules could not be read. */
  unread?: string;
  /** Why a dead hostPort may have been missed. */
  doubt?: string;
  /** How many were compared with kube-proxy's rules, if that was asked for. */
  servicesChecked?: number;
}

/** What a watch remembers between rounds. */
export interface Progress {
  /** Its flags and its own binary are in place. */
  hasInstalled: boolean;
}

export async function takeSnapshot(
  env: CommandEnv,
  found: Survey,
  options: Partial<RoundOptions> = {},
): Promise<Snapshot> {
  const [diagnosis, chain] = [await diagnose(env, found), mainChainOf(env.cni().chains, options.install?.network)];
  const services = options.services?.latest(env.programs.path);
  // A watch shows no notes, and these say what it was asked to check and could not.
  const ofServices = (services ? await serviceResults(services, found, env) : []).flatMap((result): Result[] =>
    "note" in result ? (result.note === "changing" ? [] : [{ unchecked: result.message }]) : [result],
  );
  return {
    ...withResults(diagnosis, ofServices),
    doubt: diagnosis.unchecked[0],
    servicesChecked: services && (services.state === "read" ? countChecked(services.value) : 0),
    verdicts: found.judgements.map(({ verdict }) => verdict),
    mode: policiesOf(env, options.reportsOnly)(chain?.name).mode,
    unprotected: whyUnprotected(chain, diagnosis.findings),
    unread: found.facts.evidence.rules.failures[0]?.why,
  };
}

function policiesOf(env: CommandEnv, reportsOnly = false): (network?: string) => Policy {
  const remembered = env.store.installation.read("current")?.entry;
  const records = attempt(() => goodRecords(env.store.readRecords()));
  const configured = networkPolicies(
    env.cni().chains,
    records.ok ? records.value : [],
    remembered && parseSettings(remembered).settings,
  );
  return (network) => ({ ...configured(network), ...(reportsOnly && { mode: "report" }) });
}

export async function runRound(
  env: CommandEnv,
  options: RoundOptions & { progress: Progress; depth: ListScope["depth"] },
  outcome: Outcome,
): Promise<Snapshot> {
  const { dryRun, install: request } = options;
  const installed = request && (await attemptAsync(() => keepInstalled(env, request, options)));
  const policyOf = policiesOf(env, options.reportsOnly);
  const found = await sweep(
    env,
    { scope: { depth: options.depth }, policyOf, dryRun, isAutomatic: true, thorough: true, withLeases: true },
    outcome,
  );
  if (installed?.ok === false)
    outcome.problems.push({ code: "install-failed", reason: `cannot stay installed: ${installed.why}` });

  const shortfalls = options.repairs && !dryRun ? await findShortfalls(env, found) : [];
  const due = shortfalls.filter(({ record, bar }) => !bar && policyOf(record.network).mode === "enforce");
  outcome.problems.push(...repairFailures(await repair(env, due, outcome)));

  const hasChanged = [outcome.removed, outcome.putBack, outcome.reordered, due].some(({ length }) => length > 0);
  const { facts, judgements } = hasChanged ? await surveyNode(env, "entries") : found;
  // A pod in the middle of an ordinary DEL is no finding.
  const settled = judgements.filter((judgement) => !isLeftToPortmap(judgement, facts.links, facts.now));
  const snapshot = await takeSnapshot(env, { facts, judgements: settled }, options);

  // The flows are read a second time only where the diagnosis has met any that are pinned.
  const isPinned = ({ code }: Finding) => code === "pinned-flow";
  const mayFlush = !dryRun && env.cni().chains.every(({ name }) => policyOf(name).mode === "enforce");
  const flushed =
    mayFlush && snapshot.findings.some(isPinned)
      ? await flushPinnedFlows(env, { facts, judgements }, false, outcome)
      : [];
  return flushed.length > 0
    ? { ...snapshot, findings: snapshot.findings.filter((finding) => !isPinned(finding)) }
    : snapshot;
}

/** Flags and an upgrade apply until they have once succeeded, so that an operator's later `ledger install` is not undone. */
async function keepInstalled(
  env: CommandEnv,
  request: Omit<InstallRequest, "upgrades">,
  { progress, dryRun }: { progress: Progress; dryRun: boolean },
) {
  const isNew = !progress.hasInstalled || !env.store.installation.read("current");
  const wanted = { ...request, keys: isNew ? request.keys : {}, upgrades: isNew };
  if (dryRun) return void (await planInstall(env, wanted));
  const { confirmation } = await install(env, wanted, true);
  progress.hasInstalled = true;
  if (confirmation?.state === "doubtful") throw new Error(confirmation.reason);
}
