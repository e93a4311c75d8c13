import { FAMILIES } from "../../cni/address.ts";
import { describePod } from "../../cni/names.ts";
import { describeForward } from "../../cni/ports.ts";
import { distinct } from "../../host/collections.ts";
import { attempt, attemptAsync, Failure, okValue } from "../../host/failure.ts";
import { parseFrontendKey } from "../../services/rules.ts";
import type { TracedRequest } from "../../snapshot/traces.ts";
import { type JournalEntry, redacted } from "../../store/formats.ts";
import { atServiceAddresses, requestsFor, type TraceRequest } from "../../trace/ports.ts";
import type { Judgement } from "../../verdict/judge.ts";
import { handleOf, nameOf } from "../../verdict/owners.ts";
import type { PortRule, PortRules } from "../../verdict/port-rules.ts";
import { readFailures } from "../../verdict/survey.ts";
import { describeTable, writerShown } from "../../writers/rules.ts";
import type { Query } from "../command.ts";
import { ownerJson, testimonyLines } from "../render/owners.ts";
import { flowLines, pathJson, pathLines } from "../render/paths.ts";
import { historyTable } from "../render/results.ts";
import { surveyWarnings } from "../render/survey.ts";
import { indent, report, table } from "../render/text.ts";
import { notFound, type Topic, topicOf } from "../select.ts";
import { explainServices } from "../services.ts";

const HISTORY_SHOWN = 20;

export default {
  usage: "PORT[/PROTOCOL] | ID | [NAMESPACE/]POD | ADDRESS | CHAIN | [NAMESPACE/]SERVICE",
  about: [
    "Follows a new connection to a port through the node's rules, and says where it ends. Then it shows the pods' rules",
    "for that port in order, each owner's evidence, and its history. The start of an ID or of a pod's name is enough.",
    "For a Service's name, address or node port it shows where kube-proxy's rules lead, and with credentials where they should.",
  ].join("\n"),
  flags: ["from", "kubeconfig", "node-name", "snapshot", "rules"],
  takesArgument: true,
  examples: [
    "ledger explain 443",
    "ledger explain 53/udp --from 203.0.113.7",
    "ledger explain ingress-nginx/controller",
    "ledger explain 10.42.0.7",
    "ledger explain kube-system/kube-dns --kubeconfig /etc/kubernetes/admin.conf",
    "ledger explain 443 --rules iptables-save.txt",
    "ledger explain CNI-DN-ff3905f57536228de6b29",
  ],
  async answer(node, context, subject) {
    const { from, verbose = false } = context.flags;
    const [survey, ofServices] = await Promise.all([node.survey(), explainServices(node, subject)]);
    const { services } = ofServices;
    const topic = topicOf(subject, survey, node.journal ?? (() => [].values()));
    const requests = topic ? requestsOn(topic) : [];
    const destinations = [
      ...requests.map(({ family, protocol, hostPort, hostIP }) => ({
        family,
        protocol,
        port: hostPort,
        address: hostIP,
      })),
      ...services.map(({ family, address }) => ({ family, ...parseFrontendKey(address) })),
    ];
    const counted = attempt(() => node.flows(destinations));
    const flows = okValue(counted) ?? [];
    const flowWarnings = counted.ok
      ? []
      : [new Failure("source-failed", `cannot read conntrack: ${counted.error.message}`)];
    if (!topic && services.length > 0) {
      const json = { paths: [], flows, ports: [], owners: [], history: [], services };
      return report(context, {
        json,
        lines: () => [...ofServices.lines(verbose), ...flowLines(flows, verbose)],
        problems: ofServices.failures,
        warnings: [...ofServices.warnings, ...flowWarnings],
      });
    }
    if (!topic) {
      const reasons = ofServices.failures.map(({ message }) => `; ${message}`).join("");
      throw notFound(`no port, container, pod, address, chain or Service matches ${subject}${reasons}`, survey);
    }

    const isAboutServices = services.length > 0 || context.flags.kubeconfig !== undefined;
    const { portRules } = topic;
    const history = topic.history();
    const followed = await attemptAsync(() =>
      node.follow(survey, [...requests, ...atServiceAddresses(requests, survey)], from),
    );
    const paths = okValue(followed) ?? [];
    const rivals = portRules.flatMap(({ rules }) => rules.map(({ judgement }) => judgement));
    // With `--rules` no witness was asked, so there are no verdicts to show.
    const judgements = context.flags.rules ? [] : distinct([...topic.judgements, ...rivals]);
    return report(context, {
      json: {
        paths: paths.map(pathJson),
        flows,
        ports: portRules.map((onPort) => portRulesJson(onPort, paths)),
        owners: judgements.map(ownerJson),
        history: history.map(redacted),
        services,
      },
      lines: () => [
        ...pathLines(paths, verbose),
        ...ofServices.lines(verbose),
        ...flowLines(flows, verbose),
        ...(portRules.length > 0
          ? portRules.flatMap((onPort) => portRuleLines(onPort, paths))
          : [`No hostPort rule matches ${subject}.`, ""]),
        ...judgements.flatMap((judgement) => ownerLines(judgement, verbose)),
        ...(node.journal ? historyLines(history) : []),
      ],
      problems: [
        ...readFailures(survey),
        ...(isAboutServices ? ofServices.failures : []),
        ...(followed.ok ? [] : [new Failure("source-failed", `cannot follow a packet: ${followed.error.message}`)]),
      ],
      warnings: [
        ...surveyWarnings(survey),
        ...ofServices.warnings,
        ...flowWarnings,
        ...(isAboutServices ? [] : ofServices.failures),
      ],
    });
  },
} satisfies Query;

function requestsOn({ portRules, ports = [] }: Topic): TraceRequest[] {
  const withRules = requestsFor(portRules);
  return withRules.length > 0 ? withRules : ports.flatMap((port) => FAMILIES.map((family) => ({ ...port, family })));
}

const historyLines = (history: JournalEntry[]): string[] => [
  history.length > HISTORY_SHOWN ? `History, the last ${HISTORY_SHOWN} of ${history.length} entries:` : "History:",
  ...indent(history.length > 0 ? historyTable(history.slice(-HISTORY_SHOWN)) : ["none in the journal"]),
];

/** Whether this rule gets the packets for its port. */
function outcomeOfRule(
  { beatenBy, forward, jump }: PortRule,
  paths: TracedRequest[],
): "wins" | "wins in part" | "may win" | "loses" {
  // A rule that is first among its writer's rules still loses if no packet reaches it.
  const ownPaths = paths
    .filter(({ request }) => request.target?.forward === forward && !request.serviceAddress)
    .map(({ path }) => path);
  const missed = ownPaths.filter(
    ({ outcome, result }) => outcome === "taken" || outcome === "unmapped" || (outcome === "dropped" && !result.dnat),
  );
  if (!beatenBy && missed.length > 0) return missed.length === ownPaths.length ? "loses" : "wins in part";
  // Two tables of one priority both have the port, and no listing shows which is first.
  if (!beatenBy && ownPaths.some(({ outcome, result }) => outcome === "unknown" && result.steps.at(-1)?.isTie))
    return "may win";
  if (!beatenBy) return "wins";
  // An earlier rule that is limited to one host address, or has conditions, leaves the other packets to this one.
  return (beatenBy.forward.hostIP && !forward.hostIP) || (beatenBy.jump?.conditions && !jump?.conditions)
    ? "wins in part"
    : "loses";
}

function portRuleLines({ table: where, port, rules }: PortRules, paths: TracedRequest[]): string[] {
  const rows = rules.map((portRule, index) => {
    const { judgement, forward, jump, rule } = portRule;
    const { owner } = judgement;
    const verdict = judgement.outdated.includes(forward.address) ? "replaced" : judgement.verdict;
    const chain = `${rule.chain}${jump?.conditions ? ` if ${jump.conditions}` : ""}`;
    return [
      `${index + 1}.`,
      outcomeOfRule(portRule, paths),
      describeForward(forward),
      owner.pod ? describePod(owner.pod) : "",
      handleOf(owner),
      verdict,
      chain,
    ];
  });
  return [
    `${port} in ${describeTable(where)}:`,
    ...indent([
      ...where.missingSharedRules.map((rule) => `broken: ${rule}`),
      ...table(rows),
      ...where.foreign.map((text) => `not ${where.writer}'s, and may match first: ${text}`),
    ]),
    "",
  ];
}

function ownerLines(judgement: Judgement, isVerbose: boolean): string[] {
  const { owner, verdict, reason } = judgement;
  const who = owner.pod ? `${nameOf(owner)} (${handleOf(owner)})` : nameOf(owner);
  return [
    `${who} is ${verdict}${owner.held ? " and held" : ""}: ${reason}`,
    ...indent(testimonyLines(judgement, isVerbose)),
    "",
  ];
}

function portRulesJson(
  { table: { writer, backend, family, missingSharedRules, foreign }, port, rules }: PortRules,
  paths: TracedRequest[],
) {
  const listed = rules.map((portRule) => {
    const { judgement, forward, rule, jump } = portRule;
    const { id, network, pod } = judgement.owner;
    const outcome = outcomeOfRule(portRule, paths);
    return {
      wins: outcome === "may win" ? null : outcome !== "loses",
      id,
      network,
      pod,
      verdict: judgement.verdict,
      forward,
      jump: jump?.text,
      rule: rule.text,
    };
  });
  return { port, writer: writerShown(writer), backend, family, rules: listed, gaps: missingSharedRules, foreign };
}
