import { collectMetrics } from "../../daemon/exporters/prometheus.ts";
import { statusOf } from "../../daemon/round.ts";
import { once } from "../../host/collections.ts";
import { publishFile } from "../../host/files.ts";
import { jsonLine } from "../../host/text.ts";
import { openNetfilter } from "../../snapshot/netfilter.ts";
import { takeSnapshot } from "../../snapshot/sources.ts";
import { surveyNode } from "../../sweep/survey.ts";
import { readFailures } from "../../verdict/survey.ts";
import { type Command, EXIT } from "../command.ts";
import { printError } from "../render/text.ts";

export default {
  usage: "[--output FILE]",
  about:
    "Prints the metrics that `ledger watch --listen` serves, for node_exporter's textfile collector. Removes nothing.",
  flags: ["output"],
  examples: ["ledger metrics", "ledger metrics --output /var/lib/node_exporter/textfile_collector/ledger.prom"],
  async run(context) {
    const { flags, store, stdio } = context;
    const survey = await surveyNode(context, "withMasquerade");
    const snapshot = await takeSnapshot({
      env: context,
      survey,
      netfilter: once(() => openNetfilter(context.programs)),
    });
    const registry = collectMetrics(store, statusOf(context, snapshot));
    const text = flags.json ? jsonLine({ metrics: await registry.getMetricsAsJSON() }, 2) : await registry.metrics();

    // The collector runs as another user.
    if (flags.output && !flags["dry-run"]) publishFile(flags.output, text, 0o644);
    else stdio.out(text);
    const problems = readFailures(survey);
    printError(
      stdio,
      problems.map(({ message }) => `ledger: ${message}`),
    );
    return problems.length > 0 ? EXIT.trouble : EXIT.ok;
  },
} satisfies Command;
