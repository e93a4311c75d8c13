// One full round of `ledger watch`: keep the entry installed, sweep, repair, and diagnose the node.

import { describeForward } from "../cni/ports.ts";
import { MODES } from "../cni/settings.ts";
import { ledgerEntryOf } from "../config/chains.ts";
import { findingOnMissing } from "../doctor/checks/missing.ts";
import { checkPortConflicts } from "../doctor/checks/ports.ts";
import { countChecked, serviceResults } from "../doctor/checks/services.ts";
import { type Diagnosis, diagnose, withResults } from "../doctor/diagnose.ts";
import { type CheckResult, type Finding, unchecked } from "../doctor/findings.ts";
import { mainChainOf, type Protection, protectionOf } from "../doctor/protection.ts";
import type { Deadline } from "../host/clock.ts";
import { once } from "../host/collections.ts";
import { attemptAsync, type Reading } from "../host/failure.ts";
import { type ChainTest, noRules } from "../netfilter/chains.ts";
import { digestOfChains } from "../netfilter/digest.ts";
import { PORT_RULE_CHAINS } from "../netfilter/iptables/listing.ts";
import { type RecordingKernel, recordingKernel } from "../netfilter/kernel.ts";
import type { ServiceCheck } from "../services/check.ts";
import { readProxyRules } from "../services/read-rules.ts";
import { freePinnedFlows, type PinnedFlow } from "../snapshot/flows.ts";
import { baseChainsOnly, openNetfilter } from "../snapshot/netfilter.ts";
import { type Snapshot, takeSnapshot } from "../snapshot/sources.ts";
import type { CommandEnv, Env } from "../sweep/env.ts";
import { findMissingRules } from "../sweep/missing.ts";
import { type Policy, policiesOf } from "../sweep/policy.ts";
import { repair, repairFailures } from "../sweep/repair.ts";
import { type ChangeResult, changesIn, failuresIn } from "../sweep/results.ts";
import { surveyNode } from "../sweep/survey.ts";
import { sweep } from "../sweep/sweep.ts";
import { isLeftToPortmap } from "../verdict/calls.ts";
import { type Judgement, type Verdict, verdictsByContainer } from "../verdict/judge.ts";
import type { ModeInForce } from "../verdict/mode.ts";
import { type Subject, textsIn } from "../verdict/removal.ts";
import type { Survey } from "../verdict/survey.ts";
import type { ListScope } from "../writers/driver.ts";
import { WRITERS } from "../writers/writers.ts";
import { type InstallOptions, type InstallProgress, keepInstalled } from "./keep-installed.ts";

/**
 * How long one round may spend on repairs, during which no sweep can run. Each repair triggers another round, which
 * continues the work.
 */
const REPAIR_BUDGET_MS = 5000;

export interface RoundOptions extends InstallOptions {
  repairs: boolean;
  /** `--sweep-only`: the chain is not expected to have an entry. */
  sweepsOnly?: boolean;
  /** The mode of the DaemonSet's pod. It counts even if a full disk kept the heartbeat from being stored. */
  watched?: ModeInForce;
  progress: InstallProgress;
  depth: ListScope["depth"];
  /** Gets the results of the sweep at once, so that they are reported even if the rest of the round fails. */
  onResults(results: ChangeResult[]): void;
}

/** The node after a round's removals and repairs. The mode is that of the main chain's network. */
export interface NodeStatus extends Diagnosis, ModeInForce {
  verdicts: Verdict[];
  protection: Protection;
  /** Why some of the node's rules could not be read. */
  unread?: string;
  /** Why a dead hostPort may have been missed. */
  doubt?: string;
  /** How many Services were compared with kube-proxy's rules. Undefined without `--check-services`. */
  servicesChecked?: number;
}

export interface Round {
  status: NodeStatus;
  results: ChangeResult[];
  /** The blocked ports and missing rules that the round found before it changed anything. */
  foundAtFirst: Finding[];
  /** The survey behind the status, including the containers that are stopping. */
  survey: Survey;
  snapshot: Snapshot;
  kernel: RecordingKernel;
  /** Gives a digest of the chains that this round has read. */
  digestRules(deadline: Deadline): Promise<unknown>;
}

export async function runRound(env: CommandEnv, options: RoundOptions): Promise<Round> {
  const installed = await attemptAsync(() => keepInstalled(env, options));
  const policyOf = policiesOfWatch(env, options);
  const isEnforced = ({ network }: Subject) => policyOf(network).mode === "enforce" && !env.isDryRun;
  const swept = await sweep(env, {
    scope: { depth: options.depth },
    policyOf,
    isAutomatic: true,
    thorough: true,
    withLeases: true,
  });
  options.onResults(swept.results);
  // Added after the sweep, so that the sweep counts as a good one even if the entry is missing.
  if (!installed.ok) env.failures.problem("install-failed", `cannot stay installed: ${installed.error.message}`);

  const missing = options.repairs ? await findMissingRules(env, swept.found) : [];
  const due = missing.filter(({ record, blockedBy }) => !blockedBy && isEnforced(record));
  const repaired = await repair(env, due, REPAIR_BUDGET_MS);
  const results = [...swept.results, ...repaired.results];
  env.failures.problems.push(...repairFailures(repaired.repairs), ...failuresIn(results));

  const hasChanged = due.length > 0 || results.some(({ status }) => status === "done" || status === "reverted");
  const survey = hasChanged ? await surveyNode(env, "withMasquerade") : swept.found;
  const { snapshot, kernel, digestRules } = await takeWatchedSnapshot(env, withoutStopping(survey, results));
  const status = statusOf(env, snapshot, options);
  if (installed.ok && installed.value) status.protection = installed.value;
  if (!env.isDryRun) status.findings = await freeingPinnedFlows(env, survey, status.findings, isEnforced);
  const conflicts = hasChanged
    ? checkPortConflicts.run({ survey: withoutStopping(swept.found, results) }, "ports")
    : [];
  const foundAtFirst = [...conflicts.filter((result) => "fix" in result), ...due.map(findingOnMissing)];
  return { status, results, foundAtFirst, survey, snapshot, kernel, digestRules };
}

export function statusOf(env: CommandEnv, snapshot: Snapshot, options: Partial<RoundOptions> = {}): NodeStatus {
  const { sweepsOnly, install } = options;
  const { facts, judgements } = snapshot.survey;
  const config = env.cni();
  const diagnosis = diagnose(snapshot);
  if (sweepsOnly) diagnosis.findings = diagnosis.findings.filter(({ code }) => code !== "not-in-chain");
  const { mode, because } = policiesOfWatch(env, options)(mainChainOf(config.chains, install?.network)?.name);
  return {
    ...diagnosis,
    mode,
    because,
    doubt: diagnosis.unchecked[0],
    verdicts: verdictsByContainer(judgements),
    protection: sweepsOnly
      ? { state: "declined", reason: "it sweeps without an entry, as --sweep-only asks" }
      : protectionOf(config, diagnosis.findings, install?.network),
    unread: facts.evidence.rules.failures[0]?.why,
  };
}

/** Adds the latest check of the Services, which runs beside the rounds. */
export function withServices({ status, snapshot }: Round, services: Reading<ServiceCheck>): NodeStatus {
  // `watch` shows no notes. These notes name what it was asked to check and could not, so they count as unchecked.
  const results = serviceResults(services, snapshot).flatMap((result): CheckResult[] => {
    if (!("note" in result)) return [result];
    return result.note === "changing" ? [] : [unchecked(result.message)];
  });
  return {
    ...status,
    ...withResults(status, results),
    servicesChecked: services?.ok ? countChecked(services.value) : 0,
  };
}

function policiesOfWatch(env: CommandEnv, options: Partial<RoundOptions>): (network?: string) => Policy {
  const { keys = {}, install, watched } = options;
  const flag = MODES.find((mode) => mode === keys.mode);
  const main = mainChainOf(env.cni().chains, install?.network);
  const network = main?.name;
  const policyOf = policiesOf(env, { watch: { flag, network, keepsInstalled: install !== undefined } }, watched);
  // If this watch keeps an entry installed, `--all` is a key of that entry, and the policy has it already.
  const collectAll = keys.collectAll === true && !(install && main && ledgerEntryOf(main));
  return (name) => ({ ...policyOf(name), ...(collectAll && { collectAll }) });
}

/**
 * Leaves out containers in the middle of an ordinary stop, which are no finding. If such a container's rule blocks a
 * live pod, the trace of that pod's port still shows it.
 */
function withoutStopping({ facts, judgements }: Survey, results: ChangeResult[]): Survey {
  const deferred = textsIn(changesIn(results, "remove", "deferred"));
  const isStopping = (judgement: Judgement) =>
    isLeftToPortmap(judgement, facts.links, facts.now) ||
    (judgement.verdict === "stale" &&
      judgement.owner.groups.some(({ rules }) => rules.some(({ text }) => deferred.has(text))));
  return { facts, judgements: judgements.filter((judgement) => !isStopping(judgement)) };
}

/** Deletes the flows that the diagnosis found pinned, and returns the findings that remain. */
async function freeingPinnedFlows(
  env: Env,
  survey: Survey,
  findings: Finding[],
  isWanted: (flow: PinnedFlow) => boolean,
) {
  const isPinned = ({ code }: Finding) => code === "pinned-flow";
  const freed = new Set(
    findings.some(isPinned) ? (await freePinnedFlows(env, survey, isWanted)).map(describeForward) : [],
  );
  return findings.filter(
    (finding) => !(isPinned(finding) && finding.forwards?.every((flow) => freed.has(describeForward(flow)))),
  );
}

/** Takes the snapshot, and notes which chains and kernel answers it rests on. */
async function takeWatchedSnapshot(
  env: CommandEnv,
  survey: Survey,
): Promise<Pick<Round, "snapshot" | "kernel" | "digestRules">> {
  const kernel = recordingKernel();
  const listed = noRules();
  const netfilter = once(() => openNetfilter(env.programs, kernel, Object.assign(listed, baseChainsOnly())));
  let hasReadServices = false;
  const snapshot = await takeSnapshot({ env, survey, netfilter }, () => {
    hasReadServices = true;
    return readProxyRules(env.programs);
  });
  const withoutBackend = (key: string) => key.slice(key.indexOf(" ") + 1);
  const traced = new Set([...listed.chains.keys(), ...listed.sets.keys()].map(withoutBackend));
  const isWatched: ChainTest = (chain) =>
    traced.has(`${chain.family} ${chain.table} ${chain.name}`) ||
    isPortWriters(chain) ||
    (hasReadServices && isKubeProxys(chain));
  // A UDP flow that began while a port's rule was absent stays pinned, even if the same rule is back by the next round.
  return { snapshot, kernel, digestRules: digestOfChains(isWatched, isPortWriters) };
}

const WRITERS_TABLES = new Set(WRITERS.flatMap(({ nftTables }) => nftTables.map(({ name }) => name)));

const isPortWriters: ChainTest = ({ table, name }) =>
  WRITERS_TABLES.has(table) || PORT_RULE_CHAINS.test(name) || WRITERS.some(({ entryChain }) => entryChain === name);

const isKubeProxys: ChainTest = ({ table, name }) => table === "kube-proxy" || name.startsWith("KUBE-");
