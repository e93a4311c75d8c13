import { FAMILIES, familyOf } from "../../cni/address.ts";
import { describePort, type HostPort, sharePackets } from "../../cni/ports.ts";
import { describeHolder, servedBy } from "../../doctor/checks/holders.ts";
import { type Diagnosis, diagnosePods, POD_SOURCES } from "../../doctor/diagnose.ts";
import type { Finding } from "../../doctor/findings.ts";
import { distinct } from "../../host/collections.ts";
import { attempt, attemptAsync, Failure, messageOf, okValue } from "../../host/failure.ts";
import { parseFrontendKey } from "../../services/rules.ts";
import type { Snapshot } from "../../snapshot/sources.ts";
import { livePortsIn } from "../../snapshot/traces.ts";
import { redacted } from "../../store/formats.ts";
import { describeStep } from "../../trace/describe.ts";
import { atServiceAddresses, requestsFor, type TraceRequest } from "../../trace/requests.ts";
import { readFailures } from "../../verdict/survey.ts";
import type { Query } from "../command.ts";
import { type Explanation, explanationLines } from "../render/explanation.ts";
import { diagnosisJson } from "../render/findings.ts";
import { ownerJson } from "../render/owners.ts";
import { pathJson } from "../render/paths.ts";
import { portRulesJson } from "../render/port-rules.ts";
import { surveyWarnings } from "../render/survey.ts";
import { report } from "../render/text.ts";
import { notFound, type Topic, topicOf } from "../select.ts";
import { explainServices } from "../services.ts";

export default {
  usage: "[ADDRESS:]PORT[/PROTOCOL] | ID | [NAMESPACE/]POD | ADDRESS | CHAIN | [NAMESPACE/]SERVICE",
  about: [
    "Gives doctor's findings on a port or a pod, and follows a new connection there and back. Then it shows the pods' rules",
    "for that port in order, each owner's verdict, and its history. The start of an ID or of a pod's name is enough.",
    "For a Service's name, address or node port it shows where kube-proxy's rules lead, and with credentials where they should.",
  ].join(" "),
  flags: ["from", "kubeconfig", "node-name", "snapshot", "rules"],
  argument: "SUBJECT",
  examples: [
    "ledger explain 443",
    "ledger explain 192.0.2.1:53/udp --from 203.0.113.7",
    "ledger explain ingress-nginx/controller",
    "ledger explain 10.42.0.7",
    "ledger explain kube-system/kube-dns --kubeconfig /etc/kubernetes/admin.conf",
    "ledger explain 443 --rules rules.txt",
    "ledger explain CNI-DN-ff3905f57536228de6b29",
  ],
  async answer(node, context, subject) {
    const { from, verbose = false } = context.flags;
    const [survey, ofServices] = await Promise.all([node.survey(), explainServices(node, subject)]);
    const { services } = ofServices;
    const topic = topicOf(subject, survey, node.journal ?? (() => [].values()), services.length > 0);
    const faults = node.fragment?.faults ?? [];
    if (!topic && services.length === 0) {
      const reasons = [...faults, ...ofServices.failures.map(messageOf)].map((reason) => `; ${reason}`).join("");
      throw notFound(`no port, container, pod, address, chain or Service matches ${subject}${reasons}`, survey);
    }

    const requests = topic ? requestsOn(topic) : [];
    const flows = attempt(() =>
      node.flows([
        ...requests.map(({ family, protocol, hostPort: port, hostIP: address }) => ({
          family,
          protocol,
          port,
          address,
        })),
        ...services.map(({ family, address }) => ({ family, ...parseFrontendKey(address) })),
      ]),
    );
    const followed = await attemptAsync(() =>
      node.follow(survey, [...requests, ...atServiceAddresses(requests, survey)], from),
    );
    const paths = okValue(followed) ?? [];
    const snapshot = await node.partialSnapshot?.(survey, livePortsIn(paths, survey), [...POD_SOURCES, "modes"]);
    const diagnosis = topic && snapshot ? diagnosisOn(topic, snapshot) : { findings: [], notes: [], unchecked: [] };
    const { portRules = [], ports: [port] = [] } = topic ?? {};
    const competitors = portRules.flatMap(({ rules }) => rules.map(({ judgement }) => judgement));
    const hostPorts = [...(topic?.ports ?? []), ...requests];
    const holders = (okValue(snapshot?.portHolders) ?? [])
      .map((holder) => ({
        ...holder,
        ports: holder.ports.filter((held) => hostPorts.some((asked) => sharePackets(held, asked))),
      }))
      .filter(({ ports }) => ports.length > 0);
    const explanation: Explanation = {
      subject,
      from,
      nodeName: node.name,
      modes: okValue(snapshot?.modes),
      diagnosis,
      paths,
      isIncomplete: faults.length > 0 || !followed.ok,
      serviceNames: services.map(({ service = "a Service" }) => service),
      serviceLines: ofServices.lines(verbose),
      holders: holders.map((holder) => describeHolder(holder, survey.facts)),
      flows: okValue(flows) ?? [],
      port,
      portRules: topic?.portRules,
      claims: port && node.fragment?.claimsOn(port),
      // With `--rules` no witness was asked, so there are no verdicts to show.
      judgements: snapshot ? distinct([...(topic?.judgements ?? []), ...competitors]) : [],
      history: node.journal && topic?.history(),
    };
    const isAboutServices = services.length > 0 || context.flags.kubeconfig !== undefined;
    const unread = paths.flatMap(({ path }) => path.result.steps.filter(({ isUnread }) => isUnread).map(describeStep));

    return report(context, {
      json: {
        ...diagnosisJson(diagnosis),
        paths: paths.map(pathJson),
        holders: holders.map((holder) => ({
          pid: holder.pid,
          program: holder.program,
          ports: holder.ports.map(describePort),
          ...servedBy(holder, survey.facts),
        })),
        flows: explanation.flows,
        ports: portRules.map((onPort) => portRulesJson(onPort, paths)),
        claims: explanation.claims,
        owners: explanation.judgements.map(ownerJson),
        history: explanation.history?.map(redacted) ?? [],
        services,
      },
      lines: () => explanationLines(explanation, verbose),
      problems: [
        ...(topic ? readFailures(survey) : []),
        ...(isAboutServices ? ofServices.failures : []),
        ...failuresOf([...faults, ...(followed.ok ? unread : [followed.error.message])], "cannot follow a packet"),
      ],
      warnings: [
        ...surveyWarnings(survey),
        ...ofServices.warnings,
        ...failuresOf(flows.ok ? [] : [flows.error.message], "cannot read conntrack"),
        ...failuresOf(unread.length > 0 ? [] : diagnosis.unchecked, "cannot check"),
        ...(isAboutServices ? [] : ofServices.failures),
      ],
    });
  },
} satisfies Query;

const failuresOf = (reasons: string[], what: string) =>
  reasons.map((why) => new Failure("source-failed", `${what}: ${why}`));

function requestsOn({ portRules, ports = [] }: Topic): TraceRequest[] {
  const [{ hostIP = undefined } = {}] = ports;
  const ofRules = requestsFor(portRules);
  if (ofRules.length === 0 && !hostIP) return ports.flatMap((port) => FAMILIES.map((family) => ({ ...port, family })));
  if (!hostIP) return ofRules;
  const family = familyOf(hostIP);
  const inFamily = ofRules.filter((request) => request.family === family);
  const atAddress = [hostIP, undefined]
    .map((wanted) => inFamily.filter((request) => request.hostIP === wanted))
    .find((found) => found.length > 0);
  return (atAddress ?? ports).map((request) => ({ ...request, family, hostIP }));
}

/** The part of a diagnosis that is about these ports or pods. */
function diagnosisOn({ ports: asked, portRules, ids }: Topic, snapshot: Snapshot): Diagnosis {
  const { findings, notes, unchecked } = diagnosePods(snapshot);
  const isAsked = (port: HostPort) => asked?.some((each) => sharePackets(each, port));
  const isRelevant = ({ id, causedBy, forwards, ports = forwards }: Partial<Finding>) => {
    if (asked && ports) return ports.some(isAsked);
    return [id, causedBy].some((each) => each && ids.has(each));
  };
  // A dead pod's other leftovers do not affect a port.
  const isLeftover = ({ code, forwards }: Finding) =>
    asked && (code === "leaked-lease" || (code === "stale" && !forwards));
  const narrowed = (finding: Finding) =>
    asked
      ? { ...finding, forwards: finding.forwards?.filter(isAsked), ports: finding.ports?.filter(isAsked) }
      : finding;
  const hitsEveryPort = ({ code }: Finding) => code === "conntrack-full" && portRules.length > 0;
  return {
    findings: findings.filter((each) => hitsEveryPort(each) || (isRelevant(each) && !isLeftover(each))).map(narrowed),
    notes: notes.filter(isRelevant),
    unchecked,
  };
}
