import { type ConfigFile, conflistsOf, entryOf } from "../cni/conflists.ts";
import { selectedIptables } from "../firewall/iptables/tools.ts";
import { attemptAsync } from "../host/attempt.ts";
import { distinct } from "../host/text.ts";
import { openNode, type Surroundings } from "../sweep/real-node.ts";
import type { Survey } from "../sweep/survey.ts";
import { bypassChecks, unreachableFindings } from "./checks/bypassed-cni.ts";
import { driftFindings } from "./checks/cidr-drift.ts";
import { conflistFindings, toolFindings } from "./checks/conflists.ts";
import { findShortfalls, missingFinding } from "./checks/missing.ts";
import { ownerFindings } from "./checks/owners.ts";
import { backendFindings, contestFindings } from "./contests.ts";
import { CODES, type Finding, hasHostPorts } from "./findings.ts";

/** The surroundings of a command, which also knows where CNI lives on this node. */
export interface Site extends Surroundings {
  confDir: string;
  configFiles: ConfigFile[];
  binDirs: string[];
}

export interface Diagnosis {
  findings: Finding[];
  /** Checks that could not run. A node with any is not known to be healthy. */
  unchecked: string[];
}

export async function diagnose(site: Site, survey: Survey): Promise<Diagnosis> {
  const { programs, configFiles, confDir } = site;
  const { judgements, evidence } = survey;
  const conflists = conflistsOf(configFiles);
  const networksInUse = new Set(judgements.flatMap(({ owner }) => (hasHostPorts(owner) ? owner.network : [])));
  const usesNftables = entryOf(conflists[0], "portmap")?.backend === "nftables" || evidence.records.some(isInNftables);

  const findings = [
    ...judgements.flatMap(ownerFindings),
    ...contestFindings(survey),
    ...conflistFindings(configFiles, networksInUse, site.binDirs),
    ...toolFindings(programs, usesNftables),
    ...unreachableFindings(evidence.runtimes),
  ];
  const unchecked = [...survey.rules.failures.map(({ why }) => why), ...survey.problems, ...unseenPods(survey)];
  if (configFiles.length === 0)
    unchecked.push(`the configuration: ${confDir} has none; name the directory with --conf-dir`);

  const run = async (what: string, check: () => Promise<Finding[]>) => {
    const checked = await attemptAsync(check);
    if (checked.ok) findings.push(...checked.value);
    else unchecked.push(`${what}: ${checked.why}`);
  };
  await run("missing", async () =>
    (await findShortfalls(survey, openNode(site, { depth: "entries" }).readRules)).map(missingFinding),
  );
  await run("split-backend", async () => backendFindings(survey, (await selectedIptables(programs))?.mode));
  for (const [index, conflist] of conflists.entries()) {
    const isInUse = index === 0 || judgements.some(({ owner }) => owner.network === conflist.name);
    const isFirstOfItsName = conflists.find(({ name }) => name === conflist.name) === conflist;
    if (isInUse && isFirstOfItsName)
      await run(`cidr-drift of ${conflist.name}`, () => driftFindings(conflist, survey, programs));
  }
  await Promise.all(bypassChecks(survey).map((check) => run("bypassed-cni", check)));

  findings.sort((a, b) => CODES.indexOf(a.code) - CODES.indexOf(b.code));
  return { findings, unchecked: distinct(unchecked) };
}

const isInNftables = ({ firewall }: { firewall?: { backend: string } }) => firewall?.backend === "nftables";

/** Pods that we know of but cannot see: whether their rules or leases are in order is then open. */
function unseenPods({ evidence, judgements, ledger }: Survey): string[] {
  const isUnseen = judgements.some(
    ({ verdict, holdings }) => verdict !== "stale" && holdings.some(({ state }) => state === "unknown"),
  );
  const elsewhere = ledger.files.filter((file) => file.state === "good" && !evidence.records.includes(file.record));
  return [
    ...(isUnseen && evidence.view.partial ? [`some pods: ${evidence.view.partial}`] : []),
    ...(elsewhere.length > 0
      ? [`${elsewhere.length} of the records: they were made in another network namespace`]
      : []),
  ];
}
