import { describeShortfall, findShortfalls, type Shortfall } from "../../doctor/checks/missing.ts";
import { nameOf } from "../../doctor/findings.ts";
import { subjectOf } from "../../sweep/outcome.ts";
import { openNode } from "../../sweep/real-node.ts";
import { repair } from "../../sweep/repair.ts";
import type { Command } from "../command.ts";
import { surveyNode } from "../context.ts";
import { lookedAtLines, surveyProblems, surveyWarnings } from "../render/owners.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--dry-run]",
  about: [
    "Brings back the missing rules of provably live pods, as after a firewalld reload, by running the node's own",
    "portmap with the network's settings and the recorded ports.",
  ].join("\n"),
  flags: [],
  examples: ["ledger repair --dry-run", "ledger repair"],
  async run(context) {
    const dryRun = context.flags["dry-run"] ?? false;
    const survey = await surveyNode(context, "entries");
    const shortfalls = await findShortfalls(survey, openNode(context, { depth: "entries" }).readRules);
    const repairs = dryRun ? [] : await repair(context, survey, shortfalls);
    const repaired = repairs.flatMap(({ shortfall, failure }) => (failure ? [] : shortfall));
    const planned = dryRun ? shortfalls : [];
    const sentence = (verb: string) => (shortfall: Shortfall) =>
      `${verb} ${nameOf(shortfall.judgement.owner)}: ${describeShortfall(shortfall)}`;
    const failures = repairs.flatMap(({ shortfall, failure }) =>
      failure ? `cannot repair ${nameOf(shortfall.judgement.owner)}: ${failure}` : [],
    );

    return report(context, {
      json: { dryRun, repaired: repaired.map(shortfallJson), planned: planned.map(shortfallJson) },
      lines: () => [
        ...planned.map(sentence("Would repair")),
        ...repaired.map(sentence("Repaired")),
        ...(shortfalls.length === 0 ? ["Found nothing to repair.", "", ...lookedAtLines(survey)] : []),
      ],
      problems: [...surveyProblems(survey), ...failures],
      warnings: surveyWarnings(survey),
    });
  },
} satisfies Command;

const shortfallJson = ({ record, forwards, gaps }: Shortfall) => ({
  ...subjectOf(record),
  forwards,
  gaps: gaps.map(({ gap }) => gap),
});
