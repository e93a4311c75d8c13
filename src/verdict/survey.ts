// Decides which evidence to read next. The cheapest sources come first, and a plugin call stops reading once no further
// source could change a verdict.

import { FAMILIES, type Family } from "../cni/address.ts";
import { errorOf, Failure, unwrap } from "../host/failure.ts";
import { addressesOf } from "../store/record.ts";
import type { TableRef } from "../writers/rules.ts";
import { isByDaemon, isByPlugin } from "../writers/writers.ts";
import { type CurrentCall, type Evidence, type EvidenceSource, unread } from "./evidence.ts";
import { type Facts, factsOf } from "./facts.ts";
import { type Judgement, judge } from "./judge.ts";
import { assembleOwners, type Owner, ownerOfRemoval } from "./owners.ts";
import type { Removal } from "./removal.ts";

/**
 * The sources are read in this order. The ledger comes before the links, so a recorded link that is missing has really
 * gone. Leases and cached results come after the namespaces, so a pod that has just been given a dead pod's address is
 * not mistaken for the dead pod.
 */
const CHEAP: EvidenceSource[] = ["ledger", "links", "processes"];
const SEARCH: EvidenceSource[] = ["namespaces", "leases"];
const DEEP: EvidenceSource[] = [...SEARCH, "cache"];
const ALL_BUT_RUNTIMES: EvidenceSource[] = ["published", ...CHEAP, ...DEEP, "savedPorts", "names", "journal"];

export interface SurveyOptions {
  /** Read every source, as commands do, even if the verdicts are already settled. */
  thorough: boolean;
  /** Whether a container that has only a lease counts as an owner. */
  withLeases: boolean;
  /** The calls that are under way. A call is evidence only while it lasts, so each survey asks for them again. */
  calls?(): CurrentCall[];
  only?(owner: Owner): boolean;
  /** Judge the owners of these removals, in this order, instead of the owners found on the node. */
  removals?: Removal[];
}

/** What was read from the node, and the judgement of each owner. */
export interface Survey {
  facts: Facts;
  judgements: Judgement[];
}

/** Returns the sources to read next, or the finished survey if the evidence is enough. */
export function nextStep(evidence: Evidence, options: SurveyOptions): { read: EvidenceSource[] } | Survey {
  const lacks = (source: EvidenceSource) => !evidence[source];
  if (lacks("ledger")) {
    if (options.thorough) return { read: ["runtimes", ...ALL_BUT_RUNTIMES] };
    return { read: options.withLeases || options.removals ? [...CHEAP, ...SEARCH] : CHEAP };
  }
  // The owner of a rule that a runtime wrote depends on who has its target address, so that must be read before the
  // owners are assembled.
  const ruleSets: TableRef[] =
    options.removals?.flatMap(({ tables }) => tables) ?? evidence.rules.tables.flatMap(({ groups }) => groups);
  if (lacks("savedPorts") && !ruleSets.every(isByPlugin)) return { read: [...DEEP.filter(lacks), "savedPorts"] };
  if (lacks("published") && ruleSets.some(isByDaemon))
    return { read: lacks("runtimes") ? ["runtimes"] : ["published"] };
  // A container may have started between the process scan and the runtime's answer that its sandbox has stopped.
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

/** Judges every owner on evidence that is already complete, such as a snapshot's. */
export function surveyOf(evidence: Evidence): Survey {
  const facts = factsOf(evidence);
  return { facts, judgements: assembleOwners(facts, true).map((owner) => judge(owner, facts)) };
}

/** The tables and sources that could not be read, except the runtimes. Only tables of `families` count. */
export function readFailures({ facts: { evidence } }: Survey, families: readonly Family[] = FAMILIES): Failure[] {
  const tables = evidence.rules.failures.filter(({ family }) => !family || families.includes(family));
  const sources = ALL_BUT_RUNTIMES.filter((source) => errorOf(evidence[source]));
  return [...tables.map(({ why }) => why), ...sources.flatMap((source) => unread(evidence, source)?.reason ?? [])].map(
    (message) => new Failure("source-failed", message),
  );
}

/** Whether the `CHEAP` sources are enough for this owner. */
function isSettledCheaply({ owner, verdict, del }: Judgement): boolean {
  // A record with a link expires when the link goes. A record without one would never expire unless the namespaces are
  // searched.
  if (owner.removable === "nothing") return owner.records.every(({ link }) => link);
  if (owner.held || (del && verdict === "stale")) return true;
  const recorded = owner.records.flatMap(addressesOf);
  return verdict === "live" && owner.addresses.every((address) => recorded.includes(address));
}

/**
 * Whether the result cache, which can be huge, may be skipped. It could only show that the container has restarted.
 * Where a restart is possible, the record witness does not say dead until the cache has been read.
 */
const isSettledByRecord = ({ verdict, testimony }: Judgement) =>
  verdict === "stale" && testimony.some(({ witness, says }) => witness === "record" && says === "dead");

const restsOnRuntime = ({ verdict, code }: Judgement) =>
  verdict === "stale" && (code === "runtime-stopped" || code === "runtime-forgot");

function runtimeCouldSettle({ owner, verdict, obstacle, testimony }: Judgement): boolean {
  if (verdict !== "unsure" || obstacle || owner.held) return false;
  // For an owner with nothing to remove, ask the runtimes only if their answer is all that its record needs to expire.
  return (
    owner.removable !== "nothing" ||
    testimony.some(({ witness, code }) => witness === "record" && code === "source-skipped")
  );
}

/** The processes in the host's network namespace. Throws if they could not be read. */
export const hostPidsOf = ({ facts }: Survey): number[] => unwrap(facts.evidence.processes).hostPids;
