// What the argument of `ledger explain` stands for.

import { canonicalAddress, withoutPrefix } from "../cni/address.ts";
import { describePod } from "../cni/names.ts";
import type { HostPort } from "../cni/ports.ts";
import { dnatChainName } from "../cni/rule-names.ts";
import { idStartsWith } from "../host/text.ts";
import type { NodeReader } from "../snapshot/node.ts";
import type { JournalEntry } from "../store/formats.ts";
import { type Contest, contestsOf } from "../verdict/contests.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { Judgement } from "../verdict/judge.ts";
import { type Subject, subjectOf } from "../verdict/removal.ts";
import { forwardsOf } from "../writers/rules.ts";
import { resolveId } from "./select.ts";

export interface Topic {
  /** The ports that were asked for by number, whether or not a pod has them. */
  ports?: HostPort[];
  contests: Contest[];
  judgements: Judgement[];
  /** Read on demand, in a second pass through the journal. */
  history(): JournalEntry[];
}

type ReadJournal = NonNullable<NodeReader["journal"]>;

export function topicOf(subject: string, survey: Survey, readJournal: ReadJournal): Topic | undefined {
  const port = byPort(subject, survey, readJournal);
  // An ID can start with digits, but a port that has rules is the likelier meaning.
  return port && (port.contests.length > 0 || subject.length < 4)
    ? port
    : (byOwner(subject, survey, readJournal) ?? port);
}

function byPort(subject: string, survey: Survey, readJournal: ReadJournal): Topic | undefined {
  const [, number, protocol] = /^(\d{1,5})(?:\/(tcp|udp|sctp))?$/.exec(subject.toLowerCase()) ?? [];
  if (!number) return undefined;
  const matches = (port: HostPort) => port.hostPort === Number(number) && port.protocol === (protocol ?? port.protocol);
  const mentions = (entry: JournalEntry) =>
    ("ports" in entry ? entry.ports : "forwards" in entry ? entry.forwards : []).some(matches);
  const ids = new Set(
    readJournal()
      .filter(mentions)
      .map(({ id }) => id),
  );
  return {
    ports: [{ protocol: protocol ?? "tcp", hostPort: Number(number) }],
    contests: contestsOf(survey).filter(({ contenders }) => contenders.some(({ forward }) => matches(forward))),
    // A pod that should have the port but has no rule is the likeliest reason for asking.
    judgements: survey.judgements.filter(({ owner }) =>
      [
        ...owner.records.flatMap(({ ports }) => ports),
        ...forwardsOf(owner.groups),
        ...survey.facts.savedPortsOf(owner.id).flatMap(({ mappings }) => mappings),
      ].some(matches),
    ),
    history: () => [
      ...readJournal({ where: ({ id }) => !id || ids.has(id) }).filter((entry) =>
        entry.id ? ids.has(entry.id) : mentions(entry),
      ),
    ],
  };
}

type Candidate = Subject & { addresses?: string[] };

function byOwner(subject: string, survey: Survey, readJournal: ReadJournal): Topic | undefined {
  const address = canonicalAddress(subject);
  const namesOf = ({ pod }: Subject) => (pod ? [pod.name, describePod(pod)] : []);
  const isNamed = ({ id, network, pod, addresses = [] }: Candidate) => {
    if (address) return addresses.map(withoutPrefix).includes(address);
    return subject.startsWith("CNI-DN-")
      ? id && network && dnatChainName(network, id) === subject
      : namesOf({ pod }).includes(subject);
  };
  const startsSo = (candidate: Subject) => namesOf(candidate).some((name) => name.startsWith(subject));
  const present: Candidate[] = survey.judgements.map(({ owner }) => owner);
  const candidates = [
    ...present,

    ...readJournal()
      .filter((entry) => isNamed(entry) || startsSo(entry) || idStartsWith(entry.id, subject))
      .map((entry): Candidate => ({ ...subjectOf(entry), addresses: "addresses" in entry ? entry.addresses : [] })),
  ];
  const idsOf = (some: Subject[]) => some.map(({ id }) => id);
  const named = idsOf(candidates.filter(isNamed));
  const begun = idsOf(candidates.filter(startsSo));
  // A name may be spelt in hex digits, so an ID comes first only where it is long enough to be meant.
  const byId =
    named.length > 0 || (begun.length > 0 && subject.length < 6) ? undefined : resolveId(subject, idsOf(candidates));
  const ids = new Set(named.length > 0 ? named : byId ? [byId] : begun);
  ids.delete(undefined);

  const judgements = survey.judgements.filter(
    ({ owner }) =>
      ids.has(owner.id) ||
      owner.groups.some(({ chain, target }) => chain === subject || (address && target === address)),
  );
  if (ids.size + judgements.length === 0) return undefined;
  return {
    contests: contestsOf(survey).filter(({ contenders }) =>
      contenders.some(({ judgement }) => judgements.includes(judgement)),
    ),
    judgements,
    history: () => [
      ...readJournal({ where: ({ id }) => !id || ids.has(id) }).filter(
        (entry) => ids.has(entry.id) || (address && !entry.id && isNamed(entry)),
      ),
    ],
  };
}
