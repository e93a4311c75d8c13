import { dirname } from "node:path";
import type { Mode } from "../../cni/settings.ts";
import { distinctBy } from "../../host/collections.ts";
import { Failure } from "../../host/failure.ts";
import { count } from "../../host/text.ts";
import { findKeepers } from "../../install/callers.ts";
import { diffOf } from "../../install/edits.ts";
import { hasNoConflist, type Installed, installWithRetry, storeHostMode } from "../../install/install.ts";
import { planInstall } from "../../install/plan.ts";
import { storeAdoptions } from "../../sweep/housekeeping.ts";
import { surveyNode } from "../../sweep/survey.ts";
import { verdictsByContainer } from "../../verdict/judge.ts";
import { hasHostPorts } from "../../verdict/owners.ts";
import { readFailures } from "../../verdict/survey.ts";
import type { Command } from "../command.ts";
import type { Context } from "../context.ts";
import { keysOf } from "../flags.ts";
import { editLines } from "../render/results.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--dry-run] [--mode report] [--all] [--network NETWORK] [--drop-in]",
  about: [
    "Copies this binary beside portmap, chains it after portmap, has the runtime load that, and adopts the running pods.",
    "Under CRI-O, which writes the port rules itself, the chain needs no portmap.",
    "If the runtime can then start no pod, the change is taken back. It removes no rule.",
    "Run it again to upgrade, to replace a damaged plugin or to change a setting: the flags that you give become the entry's keys.",
    "On a host without a conflist, as with podman and netavark, --mode stores a mode that the timer and watch obey.",
  ].join(" "),
  flags: ["mode", "all", "no-all", "network", "drop-in"],
  examples: ["ledger install --dry-run", "ledger install --mode report", "ledger install --mode enforce --drop-in"],
  async run(context) {
    const { flags, store, layout } = context;
    const dryRun = flags["dry-run"] ?? false;
    const { mode } = flags;
    if (mode && !flags.network && hasNoConflist(context.cni())) return installMode(context, mode, dryRun);
    const request = { network: flags.network, keys: keysOf(flags), dropIn: flags["drop-in"], upgrades: true };
    const result: Installed = await (dryRun ? planInstall : installWithRetry)(context, request);

    // The entry holds the mode. A mode that was stored before the host had a conflist would overrule it.
    if (mode) store.hostMode.remove("current");
    const survey = await surveyNode(context, "withMasquerade");
    const adopted = distinctBy(storeAdoptions(store, survey), ({ id }) => id);
    const stale = verdictsByContainer(
      survey.judgements.filter(({ verdict, owner }) => verdict === "stale" && hasHostPorts(owner)),
    ).length;
    const { edits, binaries, copies, network, conflist, dropIn, entry, confirmation } = result;
    const keepers = await findKeepers(context, survey);
    const mayIgnoreDropIn = flags["drop-in"] && layout.loadsDropIns === undefined && !layout.multusLoadsDropIns;
    return report(context, {
      json: {
        dryRun,
        platform: layout.source,
        network,
        conflist,
        dropIn,
        entry,
        diff: edits.map(diffOf).join(""),
        binaries,
        copied: copies.length > 0,
        confirmation,
        adopted: adopted.length,
        keepers,
      },
      lines: () => [
        `Platform: ${layout.source} (${layout.confDir}, ${binaries.map((path) => dirname(path)).join(", ")})`,
        ...binaries.map((path) =>
          copies.includes(path)
            ? `${dryRun ? "Would copy" : "Copied"} the binary to ${path}.`
            : `${path} is up to date.`,
        ),
        ...(edits.length > 0
          ? editLines(edits, dryRun, confirmation)
          : [`${dropIn ?? conflist} has the entry already.`]),
        `${dryRun ? "Would adopt" : "Adopted"} ${count(adopted.length, "running pod")}.`,
        ...(stale > 0 ? [`Found stale rules of ${count(stale, "dead pod")}. To remove them now: ledger gc`] : []),
        ...(keepers.length > 0 ? [] : timerAdvice(dropIn)),
      ],
      problems: [
        ...(confirmation?.state === "doubtful" ? [new Failure("install-failed", confirmation.reason)] : []),
        ...readFailures(survey),
      ],
      warnings: [
        ...(mayIgnoreDropIn ? ["no runtime answers, so ledger cannot tell whether yours loads drop-ins"] : []),
        ...result.advice,
      ].map((message) => new Failure("install-failed", message)),
    });
  },
} satisfies Command;

function installMode(context: Context, mode: Mode, dryRun: boolean): number {
  const { confDir, callsNoPlugin } = context.cni();
  storeHostMode(context, mode);
  const noPlugin = `${confDir} has no conflist, so the plugin is not installed; if yours is elsewhere, use --conf-dir`;
  return report(context, {
    json: { dryRun, hostMode: mode },
    lines: () => [
      `${dryRun ? "Would store" : "Stored"} ${mode} mode for this host. The timer and ledger watch obey it.`,
      "To start the timer: systemctl enable --now ledger.timer",
    ],
    warnings: callsNoPlugin ? [] : [new Failure("install-failed", noPlugin)],
  });
}

/** For a node on which neither the timer nor `watch --keep-installed` runs. */
const timerAdvice = (dropIn?: string) => [
  dropIn
    ? "Nothing sweeps this node between pods, or replaces a damaged plugin."
    : "Nothing will put the entry back when the conflist is rewritten, as flannel, Calico and k3s do when they start.",
  "To have that done: systemctl enable --now ledger.timer",
];
