import { describePod } from "../../cni/args.ts";
import { describeForward, type HostPort } from "../../cni/ports.ts";
import { dnatChainName } from "../../firewall/fingerprints.ts";
import { describeTable } from "../../firewall/rules.ts";
import { distinct } from "../../host/collections.ts";
import type { JournalEntry } from "../../store/formats.ts";
import type { Store } from "../../store/store.ts";
import { surveyNode } from "../../sweep/gather.ts";
import { type Contender, type Contest, contestsOf } from "../../verdict/contests.ts";
import { readFailures, type Survey } from "../../verdict/inquiry.ts";
import type { Judgement } from "../../verdict/judge.ts";
import type { Subject } from "../../verdict/owners.ts";
import { handleOf, nameOf, subjectOf } from "../../verdict/owners.ts";
import type { Command } from "../command.ts";
import { historyTable } from "../render/history.ts";
import { ownerJson, testimonyLines } from "../render/owners.ts";
import { surveyWarnings } from "../render/survey.ts";
import { indent, report, table } from "../render/text.ts";
import { notFound, resolveId } from "../select.ts";

const HISTORY_SHOWN = 20;

interface Topic {
  contests: Contest[];
  judgements: Judgement[];
  /** Read on demand, in a second pass through the journal. */
  history(): JournalEntry[];
}

export default {
  usage: "PORT[/PROTOCOL] | ID | [NAMESPACE/]POD | CHAIN",
  about: "Shows the rules that a packet meets, in order, which of them wins, each owner's evidence, and its history.",
  flags: [],
  takesArgument: true,
  examples: [
    "ledger explain 443",
    "ledger explain 53/udp",
    "ledger explain ingress-nginx/controller",
    "ledger explain CNI-DN-ff3905f57536228de6b29",
  ],
  async run(context, subject) {
    const survey = await surveyNode(context, "table");
    const { readJournal } = context.store;
    const [port, owner] = [byPort(subject, survey, readJournal), () => byOwner(subject, survey, readJournal)];
    // An ID can start with digits, but a port that has rules is the likelier meaning.
    const topic = port && (port.contests.length > 0 || subject.length < 4) ? port : (owner() ?? port);
    if (!topic) throw notFound(`no port, container, pod or chain matches ${subject}`, survey);

    const [contests, history] = [topic.contests, topic.history()];
    const judgements = distinct([
      ...topic.judgements,
      ...contests.flatMap(({ contenders }) => contenders.map(({ judgement }) => judgement)),
    ]);
    return report(context, {
      json: { ports: contests.map(contestJson), owners: judgements.map(ownerJson), history },
      lines: () => [
        ...(contests.length > 0
          ? contests.flatMap(contestLines)
          : [`No hostPort rule that a packet can reach matches ${subject}.`, ""]),
        ...judgements.flatMap(ownerLines),
        history.length > HISTORY_SHOWN
          ? `History, the last ${HISTORY_SHOWN} of ${history.length} entries:`
          : "History:",
        ...indent(history.length > 0 ? historyTable(history.slice(-HISTORY_SHOWN)) : ["none in the journal"]),
      ],
      problems: readFailures(survey),
      warnings: surveyWarnings(survey),
    });
  },
} satisfies Command;

function byPort(subject: string, survey: Survey, readJournal: Store["readJournal"]): Topic | undefined {
  const [, number, protocol] = /^(\d{1,5})(?:\/(tcp|udp|sctp))?$/.exec(subject.toLowerCase()) ?? [];
  if (!number) return undefined;
  const matches = (port: HostPort) => port.hostPort === Number(number) && port.protocol === (protocol ?? port.protocol);
  const mentions = (entry: JournalEntry) =>
    ("ports" in entry ? entry.ports : "forwards" in entry ? entry.forwards : []).some(matches);
  const ids = new Set(
    readJournal({ mentioning: `"hostPort":${Number(number)},` })
      .filter(mentions)
      .map(({ id }) => id),
  );
  return {
    contests: contestsOf(survey).filter(({ contenders }) => contenders.some(({ forward }) => matches(forward))),
    // A pod that should have the port but has no rule is the likeliest reason for asking.
    judgements: survey.judgements.filter(({ owner }) => owner.records.some(({ ports }) => ports.some(matches))),
    history: () => [...readJournal().filter((entry) => (entry.id ? ids.has(entry.id) : mentions(entry)))],
  };
}

function byOwner(subject: string, survey: Survey, readJournal: Store["readJournal"]): Topic | undefined {
  const isNamed = ({ id, network, pod }: Subject) =>
    subject.startsWith("CNI-DN-")
      ? id && network && dnatChainName(network, id) === subject
      : pod && [pod.name, describePod(pod)].includes(subject);
  const candidates: Subject[] = [
    ...survey.judgements.map(({ owner }) => owner),
    // A pod's namespace and name stand apart in the journal.
    ...readJournal({ mentioning: subject.split("/").at(-1) })
      .filter((entry) => isNamed(entry) || entry.id?.startsWith(subject))
      .map(subjectOf),
  ];
  const idsOf = (some: Subject[]) => some.map(({ id }) => id);
  const named = idsOf(candidates.filter(isNamed));
  const ids = new Set(named.length > 0 ? named : [resolveId(subject, idsOf(candidates))]);
  ids.delete(undefined);

  const judgements = survey.judgements.filter(
    ({ owner }) => ids.has(owner.id) || owner.groups.some(({ chain }) => chain === subject),
  );
  if (ids.size + judgements.length === 0) return undefined;
  return {
    contests: contestsOf(survey).filter(({ contenders }) =>
      contenders.some(({ judgement }) => judgements.includes(judgement)),
    ),
    judgements,
    history: () => [...readJournal().filter(({ id }) => ids.has(id))],
  };
}

/** An earlier rule for one host address, or with conditions, leaves this one the rest of the packets. */
function standingOf({ beatenBy, forward, jump }: Contender): "wins" | "wins in part" | "loses" {
  if (!beatenBy) return "wins";
  return (beatenBy.forward.hostIP && !forward.hostIP) || (beatenBy.jump?.conditions && !jump?.conditions)
    ? "wins in part"
    : "loses";
}

function contestLines({ table: where, port, contenders }: Contest): string[] {
  const rows = contenders.map((contender, index) => {
    const { judgement, forward, jump, rule } = contender;
    const { owner } = judgement;
    const verdict = judgement.outdated.includes(forward.address) ? "replaced" : judgement.verdict;
    const rest = `${rule.chain}${jump?.conditions ? ` if ${jump.conditions}` : ""}`;
    return [
      `${index + 1}.`,
      standingOf(contender),
      describeForward(forward),
      owner.pod ? describePod(owner.pod) : "",
      handleOf(owner),
      verdict,
      rest,
    ];
  });
  return [
    `${port} in ${describeTable(where)}:`,
    ...indent([
      ...where.gaps.map((gap) => `broken: ${gap}`),
      ...table(rows),
      ...where.foreign.map((text) => `not portmap's, and may match first: ${text}`),
    ]),
    "",
  ];
}

function ownerLines(judgement: Judgement): string[] {
  const { owner, verdict, reason } = judgement;
  const who = owner.pod ? `${nameOf(owner)} (${handleOf(owner)})` : nameOf(owner);
  return [`${who} is ${verdict}${owner.held ? " and held" : ""}: ${reason}`, ...indent(testimonyLines(judgement)), ""];
}

function contestJson({ table: { backend, family, gaps, foreign }, port, contenders }: Contest) {
  const rules = contenders.map((contender) => {
    const { judgement, forward, rule, jump } = contender;
    const { id, network, pod } = judgement.owner;
    return {
      wins: standingOf(contender) !== "loses",
      id,
      network,
      pod,
      verdict: judgement.verdict,
      forward,
      jump: jump?.text,
      rule: rule.text,
    };
  });
  return { port, backend, family, rules, gaps, foreign };
}
