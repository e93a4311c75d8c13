import { count } from "../../host/text.ts";
import { diffOf } from "../../install/files.ts";
import { applyInstall, planInstall } from "../../install/install.ts";
import { surveyNode } from "../../sweep/gather.ts";
import { storeAdoptions } from "../../sweep/housekeeping.ts";
import { adoptions } from "../../verdict/adoption.ts";
import { readFailures } from "../../verdict/inquiry.ts";
import { hasHostPorts } from "../../verdict/owners.ts";
import type { Command } from "../command.ts";
import { keysOf } from "../flags.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--dry-run] [--mode report] [--network NAME]",
  about: [
    "Copies this binary beside portmap, chains it after portmap in the active conflist, and adopts the running pods.",
    "It removes no rule. Run it again to upgrade or to change a setting: the flags that you give become the entry's keys.",
  ].join("\n"),
  flags: ["mode", "network"],
  examples: ["ledger install --dry-run", "ledger install --mode report", "ledger install --mode enforce"],
  async run(context) {
    const { flags, store, platform } = context;
    const dryRun = flags["dry-run"] ?? false;
    const plan = planInstall(context, {
      network: flags.network,
      keys: keysOf(flags),
      binDir: flags["bin-dir"],
      upgrades: true,
    });
    if (!dryRun) await applyInstall(context, plan);

    const survey = await surveyNode(context, "entries");
    const adopted = dryRun ? adoptions(survey) : storeAdoptions(store, survey);
    const stale = survey.judgements.filter(({ verdict, owner }) => verdict === "stale" && hasHostPorts(owner)).length;
    const { edit, binary, copiesBinary, network, entry } = plan;
    const diff = edit.after === edit.before ? "" : diffOf(edit);
    return report(context, {
      json: {
        dryRun,
        platform,
        network,
        conflist: edit.path,
        entry,
        diff,
        binary,
        copied: copiesBinary,
        adopted: adopted.length,
      },
      lines: () => [
        `Platform: ${platform} (${context.cni().confDir}, ${plan.binDir})`,
        copiesBinary ? `${dryRun ? "Would copy" : "Copied"} the binary to ${binary}.` : `${binary} is up to date.`,
        ...(diff
          ? [`${dryRun ? "Would change" : "Changed"} the conflist:`, ...diff.trimEnd().split("\n")]
          : [`${edit.path} has the entry already.`]),
        `${dryRun ? "Would adopt" : "Adopted"} ${count(adopted.length, "running pod")}.`,
        ...(stale > 0 ? [`Found stale rules of ${count(stale, "dead pod")}. To remove them now: ledger gc`] : []),
      ],
      problems: readFailures(survey),
    });
  },
} satisfies Command;
