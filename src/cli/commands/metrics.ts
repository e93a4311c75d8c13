import { chmodSync, renameSync, writeFileSync } from "node:fs";
import { collectMetrics } from "../../daemon/exporters/prometheus.ts";
import { diagnose } from "../../doctor/diagnose.ts";
import { withTemporary } from "../../host/files.ts";
import { jsonLine } from "../../host/text.ts";
import { type Command, EXIT } from "../command.ts";
import { surveyNode } from "../context.ts";
import { surveyProblems } from "../render/owners.ts";
import { asText } from "../render/text.ts";

export default {
  usage: "[--output FILE]",
  about:
    "Prints the metrics that `ledger watch --listen` serves, for node_exporter's textfile collector. Removes nothing.",
  flags: ["output"],
  examples: ["ledger metrics", "ledger metrics --output /var/lib/node_exporter/textfile_collector/ledger.prom"],
  async run(context) {
    const { flags, settings, stdio } = context;
    const survey = await surveyNode(context, "entries");
    const verdicts = survey.judgements.map(({ verdict }) => verdict);
    const registry = collectMetrics(settings.dataDir, { ...(await diagnose(context, survey)), verdicts });
    const text = flags.json ? jsonLine({ metrics: await registry.getMetricsAsJSON() }, 2) : await registry.metrics();

    if (flags.output && !flags["dry-run"]) publish(flags.output, text);
    else stdio.out(text);
    const problems = surveyProblems(survey);
    stdio.err(asText(problems.map((problem) => `ledger: ${problem}`)));
    return problems.length > 0 ? EXIT.trouble : EXIT.ok;
  },
} satisfies Command;

/** The collector runs as another user, and must never read half a file. */
function publish(path: string, text: string): void {
  withTemporary(path, (temporary) => {
    writeFileSync(temporary, text);
    chmodSync(temporary, 0o644);
    renameSync(temporary, path);
  });
}
