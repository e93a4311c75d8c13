import { withoutPrefix } from "../../cni/address.ts";
import { surveyNode } from "../../sweep/gather.ts";
import { findMissingRules } from "../../sweep/missing.ts";
import { emptyOutcome, problemsOf } from "../../sweep/outcome.ts";
import { repair, repairFailures } from "../../sweep/repair.ts";
import { readFailures } from "../../verdict/inquiry.ts";
import { nameOf } from "../../verdict/owners.ts";
import { because } from "../../verdict/reason.ts";
import { subjectOf } from "../../verdict/removal.ts";
import { describeMissing, type MissingRules } from "../../verdict/repair.ts";
import type { Command } from "../command.ts";
import { UsageError } from "../exit.ts";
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
    const survey = await surveyNode(context, "withMasquerade");
    const allMissing = await findMissingRules(context, survey);
    const due = allMissing.filter(({ blockedBy }) => !blockedBy);
    const outcome = emptyOutcome();
    const repairs = dryRun ? [] : await repair(context, due, outcome);
    const repaired = repairs.flatMap(({ missing, failure }) => (failure ? [] : missing));
    const planned = dryRun ? due : [];
    const sentence = (verb: string) => (missing: MissingRules) =>
      `${verb} ${nameOf(missing.judgement.owner)}: ${describeMissing(missing)}`;
    const blocked = allMissing.flatMap(({ blockedBy, judgement }) =>
      blockedBy
        ? because(blockedBy.code, `the rules of ${nameOf(judgement.owner)} are left missing: ${blockedBy.reason}`)
        : [],
    );

    return report(context, {
      json: { dryRun, repaired: repaired.map(missingJson), planned: planned.map(missingJson) },
      lines: () => [
        ...planned.map(sentence("Would repair")),
        ...repaired.map(sentence("Repaired")),
        ...(planned.length + repairs.length === 0 ? ["Found nothing to repair.", "", ...lookedAtLines(survey)] : []),
      ],
      problems: [...readFailures(survey), ...problemsOf(outcome), ...repairFailures(repairs)],
      warnings: [...blocked, ...outcome.warnings, ...surveyWarnings(survey)],
    });
  },
} satisfies Command;

const missingJson = ({ record, forwards, missingSharedRules, unmasqueraded }: MissingRules) => ({
  ...subjectOf(record),
  forwards,
  gaps: missingSharedRules.map(({ rule }) => rule),
  unmasqueraded: unmasqueraded.map(withoutPrefix),
});
