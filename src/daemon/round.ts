// One round of `ledger watch`: stay installed, sweep, repair, and take stock.
import { type Context, surveyNode } from "../cli/context.ts";
import { keysOf } from "../cli/flags.ts";
import { readConfigFiles } from "../cni/conflists.ts";
import { parseSettings } from "../config/settings.ts";
import { findShortfalls } from "../doctor/checks/missing.ts";
import { diagnose } from "../doctor/diagnose.ts";
import { nameOf } from "../doctor/findings.ts";
import { attemptAsync } from "../host/attempt.ts";
import { applyInstall, planInstall } from "../install/install.ts";
import { installation } from "../store/notes.ts";
import type { Outcome } from "../sweep/outcome.ts";
import { openNode } from "../sweep/real-node.ts";
import { reconcile } from "../sweep/reconcile.ts";
import { repair } from "../sweep/repair.ts";
import { networkPolicies } from "../verdict/policy.ts";
import type { Snapshot } from "./exporters/prometheus.ts";

export interface Round {
  /** The first of this process. */
  isFirst: boolean;
  listsWholeTable: boolean;
}

export async function patrol(opened: Context, round: Round): Promise<{ outcome: Outcome; snapshot: Snapshot }> {
  const { flags, settings } = opened;
  const dryRun = flags["dry-run"] ?? false;
  const installed = flags["keep-installed"] ? await attemptAsync(() => keepInstalled(opened, round)) : undefined;
  const context = installed ? { ...opened, configFiles: readConfigFiles(opened.confDir) } : opened;

  const remembered = installation.read(settings.dataDir, "current")?.entry;
  const configured = networkPolicies(
    context.configFiles,
    context.records,
    remembered && parseSettings(remembered).settings,
  );
  // --mode report holds even while no conflist can be given the entry.
  const policyOf = (network?: string) => ({
    ...configured(network),
    ...(flags.mode === "report" && { mode: flags.mode }),
  });
  const reach = { depth: round.listsWholeTable ? "table" : "entries" } as const;
  const outcome = await reconcile(context, { reach, policyOf, dryRun, thorough: true, withLeases: true });
  if (installed?.ok === false) outcome.problems.push(`cannot stay installed: ${installed.why}`);

  let hasChanged = outcome.removed.length + outcome.putBack.length > 0;
  if (flags.repair && !dryRun) {
    const shortfalls = await findShortfalls(outcome.survey, openNode(context, { depth: "entries" }).readRules);
    const due = shortfalls.filter(({ record }) => policyOf(record.network).mode === "enforce");
    for (const { shortfall, failure } of await repair(context, outcome.survey, due)) {
      if (failure) outcome.problems.push(`cannot repair ${nameOf(shortfall.judgement.owner)}: ${failure}`);
      hasChanged = true;
    }
  }
  const survey = hasChanged ? await surveyNode(context, "entries") : outcome.survey;
  const verdicts = survey.judgements.map(({ verdict }) => verdict);
  return { outcome, snapshot: { ...(await diagnose(context, survey)), verdicts } };
}

/** Flags and an upgrade apply at the start only, so that an operator's later `ledger install` is not undone. */
async function keepInstalled(context: Context, { isFirst }: Round): Promise<void> {
  const { flags, settings } = context;
  const isNew = isFirst || !installation.read(settings.dataDir, "current");
  const plan = planInstall(context, {
    network: flags.network,
    keys: isNew ? keysOf(flags) : {},
    binDir: flags["bin-dir"],
    upgrades: isNew,
  });
  if (!flags["dry-run"]) await applyInstall(context, plan);
}
