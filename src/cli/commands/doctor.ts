import { describePod } from "../../cni/args.ts";
import { diagnose } from "../../doctor/diagnose.ts";
import type { Finding } from "../../doctor/findings.ts";
import { count, shortId } from "../../host/text.ts";
import { surveyNode } from "../../sweep/gather.ts";
import { type Command, EXIT } from "../command.ts";
import { lookedAt, lookedAtLines } from "../render/survey.ts";
import { indent, report } from "../render/text.ts";

export default {
  usage: "",
  about: [
    "Compares the node's rules, leases, configuration and runtimes with its pods. Changes nothing.",
    "Exits with 1 on any finding, and on any check that could not run.",
  ].join("\n"),
  flags: [],
  examples: ["ledger doctor", "ledger doctor --json | jq -r '.findings[].code'"],
  async run(context) {
    const survey = await surveyNode(context, "table");
    const { findings, unchecked } = await diagnose(context, survey);
    const isHealthy = findings.length + unchecked.length === 0;
    const tally = `${count(findings.length, "finding")}${unchecked.length > 0 ? `, and ${count(unchecked.length, "check")} could not run` : ""}.`;
    report(context, {
      json: { findings, unchecked, lookedAt: lookedAt(survey) },
      lines: () => [
        ...findings.flatMap(findingLines),
        ...unchecked.map((why) => `unchecked: ${why}`),
        isHealthy ? "No findings: the node's rules match its pods." : tally,
        "",
        ...lookedAtLines(survey),
      ],
    });
    return isHealthy ? EXIT.ok : EXIT.trouble;
  },
} satisfies Command;

function findingLines({ code, pod, id, message, evidence, fix }: Finding): string[] {
  const who = [pod && describePod(pod), id && shortId(id)].filter(Boolean).join(" ");
  return [`${code}: ${message}`, ...indent([...(who ? [`pod: ${who}`] : []), ...evidence, `fix: ${fix}`]), ""];
}
