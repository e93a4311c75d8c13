import { countChecked, serviceResults } from "../../doctor/checks/services.ts";
import { coverageOf, diagnose, withResults } from "../../doctor/diagnose.ts";
import { okValue } from "../../host/failure.ts";
import { abridge, count } from "../../host/text.ts";
import type { NetworkMode } from "../../snapshot/config.ts";
import { EXIT, type Query } from "../command.ts";
import { entriesOf, findingLines, noteLines } from "../render/findings.ts";
import { lookedAt, lookedAtLines } from "../render/survey.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--kubeconfig FILE [--node-name NAME] | --snapshot FILE]",
  about: [
    "Compares the node's rules, flows, leases, configuration and runtimes with its pods, and follows a packet to each",
    "hostPort. With --kubeconfig, or in a pod that may list them, it also checks kube-proxy's rules against the Services.",
    "Changes nothing. Exits with 1 on any finding, and on any check that could not run, but not on a note.",
  ].join("\n"),
  flags: ["kubeconfig", "node-name", "snapshot"],
  examples: [
    "ledger doctor",
    "ledger doctor --kubeconfig /etc/kubernetes/admin.conf",
    "ledger doctor --snapshot node.json.gz",
    "ledger doctor --json | jq -r '.findings[].code'",
  ],
  async answer(node, context) {
    const { verbose = false } = context.flags;
    // The Services and the survey are read at the same time, because each lists a whole table.
    const readingServices = node.services();
    const survey = await node.survey();
    const snapshot = await node.snapshot(survey);
    const services = await readingServices;
    const { findings, notes, unchecked } = withResults(diagnose(snapshot), serviceResults(services, snapshot));
    const servicesChecked = services?.ok ? countChecked(services.value) : 0;
    const coverage = coverageOf(servicesChecked > 0);
    const modes = okValue(snapshot.modes) ?? [];
    const isHealthy = findings.length + unchecked.length === 0;
    const tally = `${count(entriesOf(findings).length, "finding")}${unchecked.length > 0 ? `, and ${count(unchecked.length, "check")} could not run` : ""}.`;
    const networkNamespace = `net:[${survey.facts.now.hostNamespace}]`;
    report(context, {
      json: {
        findings: findings.map(({ details, forwards, ...finding }) => finding),
        notes: notes.map(({ note, ...rest }) => ({ code: note, ...rest })),
        unchecked,
        ...coverage,
        modes,
        servicesChecked,
        networkNamespace,
        lookedAt: lookedAt(survey),
      },
      lines: () => [
        ...findingLines(findings, verbose),
        ...noteLines(notes, verbose),
        ...unchecked.map((why) => `unchecked: ${why}`),
        ...modeLines(modes),
        ...lookedAtLines(survey),
        ...(!services ? ["Services were not checked. That needs --kubeconfig, or a pod that may list them."] : []),
        ...(servicesChecked > 0 ? [`Compared ${count(servicesChecked, "Service")} with kube-proxy's rules.`] : []),
        "",
        `${isHealthy ? "No findings." : tally} Checked in the network namespace ${networkNamespace}: ${coverage.checked.join(", ")}. Not checked: ${coverage.notChecked.join("; ")}.`,
      ],
    });
    return isHealthy ? EXIT.ok : EXIT.trouble;
  },
} satisfies Query;

function modeLines(modes: NetworkMode[]): string[] {
  return [...Map.groupBy(modes, ({ mode, because }) => `${mode}, because ${because}`)].map(([sentence, alike]) => {
    const networks = alike.flatMap(({ network }) => network ?? []);
    return `Mode${networks.length > 0 ? ` of ${abridge(networks, 4, ", ")}` : ""}: ${sentence}.`;
  });
}
