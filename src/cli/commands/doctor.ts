import { COVERAGE, diagnose } from "../../doctor/diagnose.ts";
import { count } from "../../host/text.ts";
import { surveyNode } from "../../sweep/gather.ts";
import { type Command, EXIT } from "../command.ts";
import { findingLines, noteLines } from "../render/findings.ts";
import { lookedAt, lookedAtLines } from "../render/survey.ts";
import { report } from "../render/text.ts";

export default {
  usage: "",
  about: [
    "Compares the node's rules, flows, leases, configuration and runtimes with its pods, and follows a packet to each",
    "hostPort. Changes nothing. Exits with 1 on any finding, and on any check that could not run, but not on a note.",
  ].join("\n"),
  flags: [],
  examples: ["ledger doctor", "ledger doctor --verbose", "ledger doctor --json | jq -r '.findings[].code'"],
  async run(context) {
    const { verbose = false } = context.flags;
    const survey = await surveyNode(context, "table");
    const { findings, notes, unchecked } = await diagnose(context, survey, { withNotes: true });
    const isHealthy = findings.length + unchecked.length === 0;
    const tally = `${count(findings.length, "finding")}${unchecked.length > 0 ? `, and ${count(unchecked.length, "check")} could not run` : ""}.`;
    const networkNamespace = `net:[${survey.facts.now.hostNamespace}]`;
    report(context, {
      json: {
        findings: findings.map(({ details, ...finding }) => finding),
        notes: notes.map(({ note, ...rest }) => ({ code: note, ...rest })),
        ...{ unchecked, ...COVERAGE, networkNamespace, lookedAt: lookedAt(survey) },
      },
      lines: () => [
        ...findingLines(findings, verbose),
        ...noteLines(notes, verbose),
        ...unchecked.map((why) => `unchecked: ${why}`),
        ...lookedAtLines(survey),
        "",
        `${isHealthy ? "No findings." : tally} Checked in the network namespace ${networkNamespace}: ${COVERAGE.checked.join(", ")}. Not checked: ${COVERAGE.notChecked.join("; ")}.`,
      ],
    });
    return isHealthy ? EXIT.ok : EXIT.trouble;
  },
} satisfies Command;
