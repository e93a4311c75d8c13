// Which evidence to fetch next. It is gathered from the cheapest up, and a plugin call stops once more could change nothing.

import { FAMILIES, type Family } from "../cni/address.ts";
import { errorOf, Failure } from "../host/failure.ts";
import { addressesOf } from "../store/record.ts";
import type { TableRef } from "../writers/rules.ts";
import { isByPlugin } from "../writers/writers.ts";
import { type CurrentCall, type Evidence, type EvidenceSource, unread } from "./evidence.ts";
import { type Facts, factsOf } from "./facts.ts";
import { type Judgement, judge } from "./judge.ts";
import { assembleOwners, type Owner, ownerOfRemoval } from "./owners.ts";
import type { Removal } from "./removal.ts";

export interface SurveyOptions {
  /** Hear every witness on every owner, as commands do. */
  thorough: boolean;
  /** Whether a lease alone makes an owner. */
  withLeases: boolean;
  /** The calls that are under way. A call speaks only while it lasts, so each gathering asks afresh. */
  calls?(): CurrentCall[];
  only?(owner: Owner): boolean;
  /** Judge the owners of these, in this order, in place of those that the rules show. */
  removals?: Removal[];
}

/** The node as it was found, and what follows from that. */
export interface Survey {
  facts: Facts;
  judgements: Judgement[];
}

/**
 * The order matters. A record is older than its link's reading, so a link that is missing has gone. Leases and cached
 * results are newer than the namespaces', so a pod that has just got a dead pod's address is not taken for that pod.
 */
const CHEAP: EvidenceSource[] = ["ledger", "links", "processes"];
const SEARCH: EvidenceSource[] = ["namespaces", "leases"];
const DEEP: EvidenceSource[] = [...SEARCH, "cache"];
const ALL_BUT_RUNTIMES: EvidenceSource[] = [...CHEAP, ...DEEP, "savedPorts", "journal"];

export function nextStep(evidence: Evidence, options: SurveyOptions): { read: EvidenceSource[] } | Survey {
  const lacks = (source: EvidenceSource) => !evidence[source];
  if (lacks("ledger")) {
    if (options.thorough) return { read: ["runtimes", ...ALL_BUT_RUNTIMES] };
    return { read: options.withLeases || options.removals ? [...CHEAP, ...SEARCH] : CHEAP };
  }
  // Whose a runtime's own rule is depends on who has its target, so that must be known before any owner is.
  const sets: TableRef[] =
    options.removals?.flatMap(({ tables }) => tables) ?? evidence.rules.tables.flatMap(({ groups }) => groups);
  if (lacks("savedPorts") && !sets.every(isByPlugin)) return { read: [...DEEP.filter(lacks), "savedPorts"] };
  // A container may have started between the scan and the runtime's word that its sandbox has stopped.
  const isScanOutdated = evidence.order.lastIndexOf("processes") < evidence.order.lastIndexOf("runtimes");

  const facts = factsOf(evidence);
  const owners =
    options.removals?.map((removal) => ownerOfRemoval(removal, facts)) ??
    assembleOwners(facts, options.withLeases).filter((owner) => options.only?.(owner) ?? true);
  const judgements = [];
  for (const owner of owners) {
    const judgement = judge(owner, facts);
    if (lacks("namespaces") && !isSettledCheaply(judgement)) return { read: SEARCH };
    if (lacks("cache") && !isSettledCheaply(judgement) && !isSettledByRecord(judgement)) return { read: ["cache"] };
    if (!lacks("namespaces") && lacks("runtimes") && runtimeCouldSettle(judgement)) return { read: ["runtimes"] };
    if (isScanOutdated && restsOnRuntime(judgement)) return { read: ["processes", ...DEEP] };
    judgements.push(judgement);
  }
  return { facts, judgements };
}

/** The survey that a command has made of this evidence. */
export function surveyOf(evidence: Evidence): Survey {
  const facts = factsOf(evidence);
  return { facts, judgements: assembleOwners(facts, true).map((owner) => judge(owner, facts)) };
}

function isSettledCheaply({ owner, verdict, del }: Judgement): boolean {
  // A record with a link is dropped when the link goes. One without needs the search, or it would stay for ever.
  if (owner.removable === "nothing") return owner.records.every(({ link }) => link);
  if (owner.held || (del && verdict === "stale")) return true;
  const recorded = owner.records.flatMap(addressesOf);
  return verdict === "live" && owner.addresses.every((address) => recorded.includes(address));
}

/** The cache can be huge. It could only show that an ID is back, and the record waits for it where that can be. */
const isSettledByRecord = ({ verdict, testimony }: Judgement) =>
  verdict === "stale" && testimony.some(({ witness, says }) => witness === "record" && says === "dead");

const restsOnRuntime = ({ verdict, code }: Judgement) =>
  verdict === "stale" && (code === "runtime-stopped" || code === "runtime-forgot");

function runtimeCouldSettle({ owner, verdict, obstacle, testimony }: Judgement): boolean {
  if (verdict !== "unsure" || obstacle || owner.held) return false;
  // A record without rules is not worth a call, unless nothing else stands in the way of dropping it.
  return (
    owner.removable !== "nothing" ||
    testimony.some(({ witness, code }) => witness === "record" && code === "source-skipped")
  );
}

/** What could not be read, the runtimes aside. With `families`, the tables of other families do not count. */
export function readFailures({ facts: { evidence } }: Survey, families: readonly Family[] = FAMILIES): Failure[] {
  const tables = evidence.rules.failures.filter(({ family }) => !family || families.includes(family));
  const sources = ALL_BUT_RUNTIMES.filter((source) => errorOf(evidence[source]));
  return [...tables.map(({ why }) => why), ...sources.flatMap((source) => unread(evidence, source)?.reason ?? [])].map(
    (message) => new Failure("source-failed", message),
  );
}
