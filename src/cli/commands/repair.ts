import { withoutPrefix } from "../../cni/address.ts";
import { surveyNode } from "../../sweep/gather.ts";
import { emptyOutcome, problemsOf } from "../../sweep/outcome.ts";
import { findShortfalls, repair, repairFailures } from "../../sweep/repair.ts";
import { readFailures } from "../../verdict/inquiry.ts";
import { nameOf, subjectOf } from "../../verdict/owners.ts";
import { because } from "../../verdict/reason.ts";
import { describeShortfall, type Shortfall } from "../../verdict/repair.ts";
import type { Command } from "../command.ts";
import { UsageError } from "../command.ts";
import { lookedAtLines, surveyWarnings } from "../render/survey.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--dry-run] [--services [--kubeconfig FILE]]",
  about: [
    "Brings back the missing rules of provably live pods, as after a firewalld reload, by running the node's own",
    "portmap with the network's settings and the recorded ports.",
    "With --services it has kube-proxy rewrite its own rules instead, at most once in ten minutes.",
  ].join("\n"),
  flags: ["services", "kubeconfig", "node-name"],
  examples: ["ledger repair --dry-run", "ledger repair", "ledger repair --services"],
  async run(context) {
    if (context.flags.services) return (await import("../repair-services.ts")).repairServices(context);
    if (context.flags.kubeconfig) throw new UsageError("--kubeconfig is for --services");
    const dryRun = context.flags["dry-run"] ?? false;
    const survey = await surveyNode(context, "entries");
    const shortfalls = await findShortfalls(context, survey);
    const due = shortfalls.filter(({ bar }) => !bar);
    const outcome = emptyOutcome();
    const repairs = dryRun ? [] : await repair(context, due, outcome);
    const repaired = repairs.flatMap(({ shortfall, failure }) => (failure ? [] : shortfall));
    const planned = dryRun ? due : [];
    const sentence = (verb: string) => (shortfall: Shortfall) =>
      `${verb} ${nameOf(shortfall.judgement.owner)}: ${describeShortfall(shortfall)}`;
    const barred = shortfalls.flatMap(({ bar, judgement }) =>
      bar ? because(bar.code, `the rules of ${nameOf(judgement.owner)} are left missing: ${bar.reason}`) : [],
    );

    return report(context, {
      json: { dryRun, repaired: repaired.map(shortfallJson), planned: planned.map(shortfallJson) },
      lines: () => [
        ...planned.map(sentence("Would repair")),
        ...repaired.map(sentence("Repaired")),
        ...(planned.length + repairs.length === 0 ? ["Found nothing to repair.", "", ...lookedAtLines(survey)] : []),
      ],
      problems: [...readFailures(survey), ...problemsOf(outcome), ...repairFailures(repairs)],
      warnings: [...barred, ...outcome.warnings, ...surveyWarnings(survey)],
    });
  },
} satisfies Command;

const shortfallJson = ({ record, forwards, gaps, unmasqueraded }: Shortfall) => ({
  ...subjectOf(record),
  forwards,
  gaps: gaps.map(({ gap }) => gap),
  unmasqueraded: unmasqueraded.map(withoutPrefix),
});
