import { distinct } from "../host/collections.ts";
import type { CommandEnv } from "../sweep/env.ts";
import type { Survey } from "../verdict/inquiry.ts";
import { checkBypassedCni } from "./checks/bypassed-cni.ts";
import { checkSubnets } from "./checks/cidr-drift.ts";
import { checkConflists } from "./checks/conflists.ts";
import { checkContests } from "./checks/contests.ts";
import { checkLoadedChains } from "./checks/loaded-chain.ts";
import { checkMissingRules } from "./checks/missing.ts";
import { checkOwners } from "./checks/owners.ts";
import { checkPlugins } from "./checks/plugins.ts";
import { checkSources } from "./checks/sources.ts";
import { checkBackends } from "./checks/split-backend.ts";
import { checkTools } from "./checks/tools.ts";
import { type Check, FINDING_CODES, type Finding, orUnchecked } from "./findings.ts";

const CHECKS: Record<string, Check> = {
  "what was read": checkSources,
  owners: checkOwners,
  ports: checkContests,
  missing: checkMissingRules,
  "split-backend": checkBackends,
  "the configuration": checkConflists,
  "the plugins": checkPlugins,
  "the loaded chain": checkLoadedChains,
  "tool-missing": checkTools,
  "cidr-drift": checkSubnets,
  "bypassed-cni": checkBypassedCni,
};

export interface Diagnosis {
  findings: Finding[];
  /** Checks that could not run. A node with any is not known to be healthy. */
  unchecked: string[];
}

export async function diagnose(env: CommandEnv, survey: Survey): Promise<Diagnosis> {
  const results = [];
  for (const [name, check] of Object.entries(CHECKS)) results.push(await orUnchecked(name, () => check(survey, env)));
  const findings = results.flat().filter((result) => "code" in result);
  return {
    findings: findings.sort((a, b) => FINDING_CODES.indexOf(a.code) - FINDING_CODES.indexOf(b.code)),
    unchecked: distinct(results.flat().flatMap((result) => ("unchecked" in result ? result.unchecked : []))),
  };
}
