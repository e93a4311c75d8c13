// Resolves what an operator typed: the start of an ID or a pod's name, a port, an address or a chain.

import { canonicalAddress, familyOf, isRoutable, isUnspecified, withoutPrefix } from "../cni/address.ts";
import { describePod, type Pod } from "../cni/names.ts";
import { type HostPort, sharePackets } from "../cni/ports.ts";
import { dnatChainName } from "../cni/rule-names.ts";
import { distinct } from "../host/collections.ts";
import { Failure, messageOf } from "../host/failure.ts";
import { abridge, idStartsWith } from "../host/text.ts";
import type { NodeReader } from "../snapshot/node.ts";
import type { JournalEntry } from "../store/formats.ts";
import type { Judgement } from "../verdict/judge.ts";
import { handleOf, type Owner, runtimePortsOf } from "../verdict/owners.ts";
import { type PortRules, portRulesOf } from "../verdict/port-rules.ts";
import { type Subject, subjectOf } from "../verdict/removal.ts";
import { readFailures, type Survey } from "../verdict/survey.ts";
import { forwardsOf } from "../writers/rules.ts";

/** What the argument of `ledger explain` refers to. */
export interface Topic {
  /** The ports that were asked for by number, whether or not a pod has them. */
  ports?: HostPort[];
  portRules: PortRules[];
  judgements: Judgement[];
  /** The containers that it is about, including those that have left no rule or record. */
  ids: Set<string | undefined>;
  /** Read on demand, in a second pass through the journal. */
  history(): JournalEntry[];
}

/** Fewer digits than this are never taken for the start of an ID. */
const SHORTEST_ID = 4;

export type ReadJournal = NonNullable<NodeReader["journal"]>;

type Candidate = Subject & { addresses?: string[] };

/** The one ID that starts with `prefix`. A whole ID wins over longer ones. */
export function resolveId(prefix: string, known: (string | undefined)[]): string | undefined {
  const matches = distinct(known.flatMap((id) => (id && idStartsWith(id, prefix) ? id : [])));
  if (matches.includes(prefix)) return prefix;
  if (matches.length > 1) throw new Failure("usage", `${prefix} is ambiguous: it starts ${abridge(matches, 3, ", ")}`);
  return matches[0];
}

/** Whether the pod's name starts with `prefix`, which may include the namespace. */
export const isPodNamed = (prefix: string, pod?: Pod): boolean =>
  pod !== undefined && (prefix.includes("/") ? describePod(pod) : pod.name).startsWith(prefix);

/** The whole ID, or the chain's name if its container is unknown. */
export const selectorOf = (owner: Owner): string => owner.id ?? handleOf(owner);

/** The survey, narrowed to the one container or unowned chain that `prefix` names. */
export function selectOwners(survey: Survey, prefix: string, network?: string): Survey {
  const candidates = survey.judgements.filter(({ owner }) => !network || owner.network === network);
  const chosen = resolveId(
    prefix,
    candidates.map(({ owner }) => selectorOf(owner)),
  );
  if (!chosen) throw notFound(`no owner's ID starts with ${prefix}; see: ledger list`, survey);
  return { ...survey, judgements: candidates.filter(({ owner }) => selectorOf(owner) === chosen) };
}

/** The error also names what could not be read, because that may be why nothing was found. */
export const notFound = (message: string, survey: Survey): Error =>
  new Error([message, ...readFailures(survey).map(messageOf)].join("; "));

/** `isService` says that the subject names a Service's address or port too. */
export function topicOf(
  subject: string,
  survey: Survey,
  readJournal: ReadJournal,
  isService: boolean,
): Topic | undefined {
  const [, host, number, protocol] = /^(?:\[?(.*?)\]?:)?(\d+)(?:\/(tcp|udp|sctp))?$/.exec(subject.toLowerCase()) ?? [];
  const hostIP = host ? canonicalAddress(host === "localhost" ? "127.0.0.1" : host) : undefined;
  const asOwner = (name = subject) => byOwner(name, survey, readJournal);
  if (!number || canonicalAddress(subject) || (host && !hostIP)) return asOwner();
  const hostPort = Number(number);
  if (hostPort < 1 || hostPort > 65535) {
    const owner = number.length >= SHORTEST_ID ? asOwner() : undefined;
    if (!owner) throw new Failure("usage", `${number} is no port: a port is a number from 1 to 65535`);
    return owner;
  }
  const port = byPort({ hostPort, protocol, hostIP: isUnspecified(hostIP) ? undefined : hostIP }, survey, readJournal);
  if (hostIP && !isUnspecified(hostIP) && isRoutable(hostIP) && survey.facts.hostAddressesAt(hostIP).length === 0) {
    const owner = asOwner(hostIP);
    if (owner || isService) return owner;
    const isNamed = port.portRules.some(({ rules }) => rules.some(({ forward }) => forward.hostIP === hostIP));
    if (survey.facts.view && !isNamed)
      throw notFound(`${hostIP} is not an address of this node, of a pod or of a Service`, survey);
  }
  // An ID can start with digits, but a port that has rules is the likelier meaning.
  return port.portRules.length > 0 || subject.length < SHORTEST_ID ? port : (asOwner() ?? port);
}

function byPort(asked: Partial<HostPort> & { hostPort: number }, survey: Survey, readJournal: ReadJournal): Topic {
  const { hostPort, protocol, hostIP } = asked;
  const matches = (port: HostPort) => sharePackets(port, { hostPort, hostIP, protocol: protocol ?? port.protocol });
  const mentions = (entry: JournalEntry) =>
    ("ports" in entry && entry.ports.some(matches)) || ("forwards" in entry && entry.forwards.some(matches));
  const ids = new Set(
    readJournal()
      .filter(mentions)
      .map(({ id }) => id),
  );
  const portsOf = ({ owner }: Judgement) => [
    ...owner.records.flatMap(({ ports }) => ports),
    ...owner.cached.flatMap(({ mappings }) => mappings),
    ...forwardsOf(owner.groups),
    ...runtimePortsOf(owner.id, survey.facts),
  ];
  // A pod that should have the port but has no rule is the likeliest reason for asking.
  const judgements = survey.judgements.filter((judgement) => portsOf(judgement).some(matches));
  const protocols = distinct(
    judgements
      .flatMap(portsOf)
      .filter(matches)
      .map((port) => port.protocol),
  );
  const isInFamily = ({ table }: PortRules) => !hostIP || table.family === familyOf(hostIP);
  return {
    ports: (protocols.length > 0 ? protocols : [protocol ?? "tcp"]).map((each) => ({
      protocol: each,
      hostPort,
      hostIP,
    })),
    portRules: portRulesOf(survey).filter(
      (each) => isInFamily(each) && each.rules.some(({ forward }) => matches(forward)),
    ),
    judgements,
    ids: new Set(judgements.map(({ owner }) => owner.id)),
    history: () => [
      ...readJournal({ where: ({ id }) => !id || ids.has(id) }).filter((entry) =>
        entry.id ? ids.has(entry.id) : mentions(entry),
      ),
    ],
  };
}

function byOwner(subject: string, survey: Survey, readJournal: ReadJournal): Topic | undefined {
  const address = canonicalAddress(subject);
  const namesOf = ({ pod }: Subject) => (pod ? [pod.name, describePod(pod)] : []);
  const isNamed = ({ id, network, pod, addresses = [] }: Candidate) => {
    if (address) return addresses.map(withoutPrefix).includes(address);
    return subject.startsWith("CNI-DN-")
      ? id && network && dnatChainName(network, id) === subject
      : namesOf({ pod }).includes(subject);
  };
  const hasNamePrefix = (candidate: Subject) => namesOf(candidate).some((name) => name.startsWith(subject));
  const present: Candidate[] = survey.judgements.map(({ owner }) => owner);
  const candidates = [
    ...present,
    ...readJournal()
      .filter((entry) => isNamed(entry) || hasNamePrefix(entry) || idStartsWith(entry.id, subject))
      .map((entry): Candidate => ({ ...subjectOf(entry), addresses: "addresses" in entry ? entry.addresses : [] })),
  ];
  const idsOf = (subjects: Subject[]) => subjects.map(({ id }) => id);
  const idsByName = idsOf(candidates.filter(isNamed));
  const idsByNamePrefix = idsOf(candidates.filter(hasNamePrefix));
  // A pod's name may begin with hex digits, so a short subject that begins a name is not tried as an ID.
  const mayBeId = idsByName.length === 0 && (idsByNamePrefix.length === 0 || subject.length >= 6);
  const wholeId = mayBeId ? resolveId(subject, idsOf(candidates)) : undefined;
  const idsByPrefix = wholeId ? [wholeId] : idsByNamePrefix;
  const ids = new Set(idsByName.length > 0 ? idsByName : idsByPrefix);
  ids.delete(undefined);

  const judgements = survey.judgements.filter(
    ({ owner }) =>
      ids.has(owner.id) ||
      owner.groups.some(({ chain, target }) => chain === subject || (address && target === address)),
  );
  if (ids.size + judgements.length === 0) return undefined;
  return {
    portRules: portRulesOf(survey).filter(({ rules }) => rules.some(({ judgement }) => judgements.includes(judgement))),
    judgements,
    ids: new Set([...ids, ...judgements.map(({ owner }) => owner.id)]),
    history: () => [
      ...readJournal({ where: ({ id }) => !id || ids.has(id) }).filter(
        (entry) => ids.has(entry.id) || (address && !entry.id && isNamed(entry)),
      ),
    ],
  };
}
