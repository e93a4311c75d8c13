// One round of `ledger watch`: stay installed, sweep, repair, and take stock.

import { describeForward } from "../cni/ports.ts";
import { ledgerEntryOf } from "../config/chains.ts";
import { MODES, type Mode } from "../config/settings.ts";
import { countChecked, serviceResults } from "../doctor/checks/services.ts";
import { type Diagnosis, diagnose, withResults } from "../doctor/diagnose.ts";
import type { CheckResult, Finding } from "../doctor/findings.ts";
import { freePinnedFlows, type PinnedFlow } from "../doctor/gather/flows.ts";
import { openKernel, openNetfilter } from "../doctor/gather/netfilter.ts";
import { takeSnapshot } from "../doctor/gather/snapshot.ts";
import { mainChainOf, type Protection, protectionOf } from "../doctor/protection.ts";
import { once } from "../host/collections.ts";
import { attemptAsync } from "../host/failure.ts";
import type { ServiceWatch } from "../services/watch.ts";
import type { CommandEnv } from "../sweep/env.ts";
import { surveyNode } from "../sweep/gather.ts";
import { findMissingRules } from "../sweep/missing.ts";
import { type Policy, policiesOf } from "../sweep/policy.ts";
import { repair, repairFailures } from "../sweep/repair.ts";
import { type ChangeResult, changesIn, failuresIn } from "../sweep/results.ts";
import { sweep } from "../sweep/sweep.ts";
import { isLeftToPlugin } from "../verdict/calls/del.ts";
import type { Survey } from "../verdict/inquiry.ts";
import { type Judgement, type Verdict, verdictsByContainer } from "../verdict/judge.ts";
import { textsIn } from "../verdict/removal.ts";
import type { ListScope } from "../writers/driver.ts";
import { type InstallOptions, keepInstalled, type Progress } from "./keep-installed.ts";
import { noting, type Question } from "./questions.ts";

/** No sweep runs during a repair. What one round leaves, the next takes up, since each repair triggers one. */
const REPAIR_TURN_MS = 5000;

export interface RoundOptions extends InstallOptions {
  repairs: boolean;
  /** The operator wants no entry. */
  sweepsOnly?: boolean;
  services?: ServiceWatch;
}

/** The node after a round's removals and repairs. */
export interface NodeStatus extends Diagnosis {
  verdicts: Verdict[];
  /** That of the main chain's network. */
  mode: Mode;
  protection: Protection;
  /** Why some of the node's rules could not be read. */
  unread?: string;
  /** Why a dead hostPort may have been missed. */
  doubt?: string;
  /** How many were compared with kube-proxy's rules, if that was asked for. */
  servicesChecked?: number;
}

export interface Round {
  status: NodeStatus;
  results: ChangeResult[];
  /** What it was taken from. */
  survey: Survey;
  questions: Question[];
}

export async function takeStatus(
  env: CommandEnv,
  found: Survey,
  options: Partial<RoundOptions> = {},
  kernel = openKernel(),
): Promise<NodeStatus> {
  const { sweepsOnly, install } = options;
  const config = env.cni();
  const snapshot = await takeSnapshot(env, found, { netfilter: once(() => openNetfilter(env.programs, kernel)) });
  const diagnosis = diagnose(snapshot);
  if (sweepsOnly) diagnosis.findings = diagnosis.findings.filter(({ code }) => code !== "not-in-chain");
  const services = options.services?.latest(env.programs.path);
  // A watch shows no notes, and these say what it was asked to check and could not.
  const ofServices = (services ? serviceResults(services, snapshot) : []).flatMap((result): CheckResult[] =>
    "note" in result ? (result.note === "changing" ? [] : [{ unchecked: result.message }]) : [result],
  );
  return {
    ...withResults(diagnosis, ofServices),
    doubt: diagnosis.unchecked[0],
    servicesChecked: options.services && (services?.ok ? countChecked(services.value) : 0),
    verdicts: verdictsByContainer(found.judgements),
    mode: policiesOfWatch(env, options)(mainChainOf(config.chains, install?.network)?.name).mode,
    protection: sweepsOnly
      ? { state: "declined", reason: "it sweeps without an entry, as --sweep-only asks" }
      : protectionOf(config, diagnosis.findings, install?.network),
    unread: found.facts.evidence.rules.failures[0]?.why,
  };
}

function policiesOfWatch(env: CommandEnv, options: Partial<RoundOptions>): (network?: string) => Policy {
  const { keys = {}, install, byDaemonSet } = options;
  const flag = MODES.find((mode) => mode === keys.mode);
  const main = mainChainOf(env.cni().chains, install?.network);
  const network = main?.name;
  // Our own heartbeat may be lost to a full disk, and we know that we live.
  const watched = byDaemonSet ? "enforce" : undefined;
  const policyOf = policiesOf(env, { watch: { flag, network, keepsInstalled: install !== undefined } }, watched);
  // Where it keeps an entry, `--all` has gone into that.
  const collectAll = keys.collectAll === true && !(install && main && ledgerEntryOf(main));
  return (name) => ({ ...policyOf(name), ...(collectAll && { collectAll }) });
}

export async function runRound(
  env: CommandEnv,
  options: RoundOptions & { progress: Progress; depth: ListScope["depth"] },
): Promise<Round> {
  const installed = await attemptAsync(() => keepInstalled(env, options));
  const policyOf = policiesOfWatch(env, options);
  const scope = { depth: options.depth };
  const swept = await sweep(env, { scope, policyOf, isAutomatic: true, thorough: true, withLeases: true });
  const { found } = swept;
  if (!installed.ok) env.failures.problem("install-failed", `cannot stay installed: ${installed.error.message}`);

  const allMissing = options.repairs && !env.isDryRun ? await findMissingRules(env, found) : [];
  const due = allMissing.filter(({ record, blockedBy }) => !blockedBy && policyOf(record.network).mode === "enforce");
  const repaired = await repair(env, due, REPAIR_TURN_MS);
  const results = [...swept.results, ...repaired.results];
  env.failures.problems.push(...repairFailures(repaired.repairs), ...failuresIn(results));

  const hasChanged = due.length > 0 || results.some(({ status }) => status === "done" || status === "reverted");
  const { facts, judgements } = hasChanged ? await surveyNode(env, "withMasquerade") : found;
  // A container in the middle of an ordinary stop is no finding. If its rule blocks a live pod, that pod's path shows it.
  const deferred = textsIn(changesIn(results, "remove", "deferred"));
  const isBeingRemoved = (judgement: Judgement) =>
    isLeftToPlugin(judgement, facts.links, facts.now) ||
    (judgement.verdict === "stale" &&
      judgement.owner.groups.some(({ rules }) => rules.some(({ text }) => deferred.has(text))));
  const settled = judgements.filter((judgement) => !isBeingRemoved(judgement));
  const { kernel, questions } = noting(openKernel());
  const status = await takeStatus(env, { facts, judgements: settled }, options, kernel);
  if (installed.ok && installed.value) status.protection = installed.value;

  // The flows are read a second time only where the diagnosis has met any that are pinned.
  const isPinned = ({ code }: Finding) => code === "pinned-flow";
  const isWanted = ({ network }: PinnedFlow) => policyOf(network).mode === "enforce";
  const mayFree = !env.isDryRun && status.findings.some(isPinned);
  const freed = mayFree ? await freePinnedFlows(env, { facts, judgements }, isWanted) : [];
  const gone = new Set(freed.map(describeForward));
  status.findings = status.findings.filter(
    (finding) => !(isPinned(finding) && finding.forwards?.every((flow) => gone.has(describeForward(flow)))),
  );
  return { status, results, survey: { facts, judgements }, questions };
}
