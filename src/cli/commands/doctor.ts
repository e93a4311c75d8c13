import { countChecked, serviceResults } from "../../doctor/checks/services.ts";
import { coverageOf, diagnose, withResults } from "../../doctor/diagnose.ts";
import type { Finding } from "../../doctor/findings.ts";
import { okValue } from "../../host/failure.ts";
import { abridge, count } from "../../host/text.ts";
import type { NetworkMode } from "../../snapshot/config.ts";
import { EXIT, type Query } from "../command.ts";
import { COMMON_FLAGS, type Flags } from "../flags.ts";
import { describeDeadPorts, diagnosisJson, entriesOf, findingLines, headline, noteLines } from "../render/findings.ts";
import { lookedAt, lookedAtLines } from "../render/survey.ts";
import { report } from "../render/text.ts";

export default {
  usage: "[--kubeconfig FILE [--node-name NAME] | --snapshot FILE]",
  about: [
    "Compares the node's rules, flows, leases, configuration and runtimes with its pods, and follows a packet to each",
    "hostPort. With --kubeconfig, or in a pod that may list them, it also checks kube-proxy's rules against the Services.",
    "Changes nothing. Exits with 1 on any finding, and on any check that could not run, but not on a note.",
  ].join(" "),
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
    const diagnosis = withResults(diagnose(snapshot), serviceResults(services, snapshot));
    const { findings, notes, unchecked } = diagnosis;
    const servicesChecked = services?.ok ? countChecked(services.value) : 0;
    const coverage = coverageOf(servicesChecked > 0, okValue(snapshot.paths) ?? []);
    const modes = okValue(snapshot.modes) ?? [];
    const isHealthy = findings.length + unchecked.length === 0;
    const tally = `${count(entriesOf(findings).length, "finding")}${unchecked.length > 0 ? `, and ${count(unchecked.length, "check")} could not run` : ""}.`;
    const deadPorts = describeDeadPorts(findings);
    const networkNamespace = `net:[${survey.facts.now.hostNamespace}]`;
    report(context, {
      json: {
        ...diagnosisJson(diagnosis),
        unchecked,
        ...coverage,
        modes,
        servicesChecked,
        networkNamespace,
        lookedAt: lookedAt(survey),
      },
      lines: () => [
        headline(isHealthy ? "No findings." : `${deadPorts ? `${deadPorts}: ` : ""}${tally}`, node.name, modes),
        "",
        ...findingLines(findings, verbose),
        ...sameFlagsLines(findings, context.flags),
        ...unchecked.map((why) => `unchecked: ${why}`),
        ...noteLines(notes, verbose),
        ...modeLines(modes),
        ...(servicesChecked > 0 ? [`Compared ${count(servicesChecked, "Service")} with kube-proxy's rules.`] : []),
        ...(verbose
          ? [
              ...lookedAtLines(survey),
              `Checked in the network namespace ${networkNamespace}: ${coverage.checked.join(", ")}.`,
            ]
          : []),
        `Not checked: ${coverage.notChecked.join("; ")}.`,
        ...(services ? [] : ["To check the Services, give --kubeconfig, or run in a pod that may list them."]),
      ],
    });
    return isHealthy ? EXIT.ok : EXIT.trouble;
  },
} satisfies Query;

/** A fix must read the same directories and runtimes as the diagnosis did. */
function sameFlagsLines(findings: Finding[], flags: Flags): string[] {
  const given = COMMON_FLAGS.filter((key) => typeof flags[key] !== "boolean" && flags[key] !== undefined);
  const runsLedger = findings.some(({ commands }) => commands?.some(([program]) => program === "ledger"));
  return runsLedger && given.length > 0
    ? [`Give each ledger command the same ${given.map((key) => `--${key}`).join(", ")}.`, ""]
    : [];
}

function modeLines(modes: NetworkMode[]): string[] {
  return [...Map.groupBy(modes, ({ mode, because }) => `${mode}, because ${because}`)].map(([sentence, alike]) => {
    const networks = alike.flatMap(({ network }) => network ?? []);
    return `Mode${networks.length > 0 ? ` of ${abridge(networks, 4, ", ")}` : ""}: ${sentence}.`;
  });
}
