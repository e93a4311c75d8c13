// Runs every check on a snapshot. A check's key is its title in the output if it could not run.

import { distinct } from "../host/collections.ts";
import { Failure, messageOf } from "../host/failure.ts";
import type { Snapshot } from "../snapshot/sources.ts";
import type { TracedPort } from "../snapshot/traces.ts";
import { checkDuplicates, checkRanges, checkSubnets } from "./checks/addresses.ts";
import {
  checkConflists,
  checkLapsed,
  checkLoadedChains,
  checkPlugins,
  checkSubnetFile,
  checkTools,
} from "./checks/config.ts";
import { checkConntrack, checkFlows } from "./checks/flows.ts";
import { checkPortHolders, checkProxies } from "./checks/holders.ts";
import { checkMissingRules, checkPublishedPorts } from "./checks/missing.ts";
import { checkBypassedCni, checkNetworks } from "./checks/networks.ts";
import { checkBlockedStarts, checkDamagedResults, checkOldResults, checkOwners } from "./checks/owners.ts";
import { checkBridgeNetfilter, checkEgress, checkPaths } from "./checks/paths.ts";
import { checkCilium, checkListeners, checkPortConflicts, checkPortmap } from "./checks/ports.ts";
import { checkSources } from "./checks/sources.ts";
import { checkBackends, checkMasquerade, checkNativeRules } from "./checks/tables.ts";
import { type Check, type CheckResult, FINDINGS, type Finding, type Note } from "./findings.ts";

/** The checks that can show why a live pod's port is dead. */
const PORT_CHECKS: Record<string, Check> = {
  ports: checkPortConflicts,
  "the path of a packet": checkPaths,
  missing: checkMissingRules,
  "the runtimes' own rules": checkPublishedPorts,
  "pinned-flow": checkFlows,
  "conntrack-full": checkConntrack,
};

/** The checks whose results can be about one port or one pod. */
const POD_CHECKS: Record<string, Check> = {
  owners: checkOwners,
  ...PORT_CHECKS,
  "no-portmap": checkPortmap,
  "Cilium's hostPorts": checkCilium,
  "takes-egress": checkEgress,
  "duplicate-address": checkDuplicates,
  "blocks-start": checkBlockedStarts,
  "leaked-port-holder": checkPortHolders,
  "the proxies of ports": checkProxies,
  "servers on the host": checkListeners,
};

const CHECKS: Record<string, Check> = {
  "what was read": checkSources,
  ...POD_CHECKS,
  "incompatible-table": checkNativeRules,
  "bridge-nf-off": checkBridgeNetfilter,
  "masquerades-all": checkMasquerade,
  "range-full": checkRanges,
  "wrong-network": checkNetworks,
  "the result cache": checkDamagedResults,
  "split-backend": checkBackends,
  "the configuration": checkConflists,
  "flannel's subnet file": checkSubnetFile,
  "the plugins": checkPlugins,
  "the loaded chain": checkLoadedChains,
  lapsed: checkLapsed,
  "tool-missing": checkTools,
  "cidr-drift": checkSubnets,
  "bypassed-cni": checkBypassedCni,
  "old result files": checkOldResults,
};

export interface Diagnosis {
  findings: Finding[];
  notes: Note[];
  /** The checks that could not run. If there are any, the node is not known to be healthy. */
  unchecked: string[];
}

/** What a diagnosis without findings does and does not cover. */
export const coverageOf = (withServices: boolean, paths: TracedPort[]) => ({
  checked: [
    "hostPort rules and the path of their packets",
    "UDP and SCTP flows",
    "leases",
    "namespaces",
    "the CNI configuration",
    "the runtimes",
    ...(withServices ? ["Services"] : []),
  ],
  notChecked: [
    ...(withServices ? [] : ["Services"]),
    "eBPF, tc and ebtables-legacy",
    "the firewalls and servers inside pods",
    ...distinct(paths.flatMap((port) => port.paths).flatMap(({ unseen = [] }) => unseen)),
    "anything beyond this node",
  ],
});

const runChecks =
  (checks: Record<string, Check>) =>
  (snapshot: Snapshot): Diagnosis =>
    withResults(
      { findings: [], notes: [], unchecked: [] },
      Object.entries(checks).flatMap(([title, check]) => check.run(snapshot, title)),
    );

export const diagnose = runChecks(CHECKS);
export const diagnosePods = runChecks(POD_CHECKS);
export const diagnosePorts = runChecks(PORT_CHECKS);

export const POD_SOURCES = Object.values(POD_CHECKS).flatMap(({ needs }) => needs);
export const PORT_SOURCES = Object.values(PORT_CHECKS).flatMap(({ needs }) => needs);

export function withResults({ findings, notes, unchecked }: Diagnosis, results: CheckResult[]): Diagnosis {
  const rankOf = ({ code }: Finding) => Object.keys(FINDINGS).indexOf(code);
  return {
    findings: [...findings, ...results.filter((result) => "fix" in result)].sort((a, b) => rankOf(a) - rankOf(b)),
    notes: [...notes, ...results.filter((result) => "note" in result)],
    unchecked: distinct([...unchecked, ...results.filter((result) => result instanceof Failure).map(messageOf)]),
  };
}
