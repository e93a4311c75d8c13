// Reads the node and judges it. Evidence is gathered from the cheapest up, and only as far as the verdicts need.

import { chainFingerprint } from "../firewall/fingerprints.ts";
import type { RuleReading } from "../firewall/rules.ts";
import { attemptAsync } from "../host/attempt.ts";
import { distinct } from "../host/text.ts";
import type { View } from "../netns/view.ts";
import type { AttachmentRecord } from "../store/formats.ts";
import { idKey } from "../store/records.ts";
import { adoptions } from "../verdict/adoption.ts";
import type { CurrentCall, Evidence, Owner } from "../verdict/evidence.ts";
import { addressesOf, factsOf } from "../verdict/facts.ts";
import { type Judgement, judge, judgeEach } from "../verdict/judge.ts";
import { assembleOwners } from "../verdict/owners.ts";
import { type Papers, papersOf } from "../verdict/papers.ts";
import type { LedgerState, Node } from "./node.ts";

export interface Inquiry {
  graceSeconds: number;
  /** Hear every witness on every owner, as commands do. */
  thorough: boolean;
  /** Whether a lease alone makes an owner. */
  withLeases: boolean;
  call?: CurrentCall;
  only?: (owner: Owner) => boolean;
}

export interface Examination {
  judgements: Judgement[];
  evidence: Evidence;
  ledger: LedgerState;
  /** Part of the evidence, but not stored yet. */
  adopted: AttachmentRecord[];
  /** What could not be read, the rules and runtimes aside. */
  problems: string[];
}

export interface Survey extends Examination {
  rules: RuleReading;
}

export async function survey(node: Node, inquiry: Inquiry): Promise<Survey> {
  // Rules come first: a pod that is born after this line has none among them, so it cannot look dead.
  const rules = await node.readRules();
  const stakes = { leases: inquiry.withLeases, graceSeconds: inquiry.graceSeconds };
  const inScope = inquiry.only ?? (() => true);
  const examination = await examine(node, inquiry, (papers) => assembleOwners(rules, papers, stakes).filter(inScope));
  return { ...examination, rules };
}

export async function examine(
  node: Node,
  inquiry: Inquiry,
  ownersIn: (papers: Papers) => Owner[],
): Promise<Examination> {
  const { thorough, call, graceSeconds } = inquiry;
  const problems: string[] = [];
  const read = async <Value>(what: string, reader: () => Promise<Value>, instead: Value) => {
    const outcome = await attemptAsync(reader);
    if (!outcome.ok) problems.push(`cannot read ${what}: ${outcome.why}`);
    return outcome.ok ? outcome.value : instead;
  };

  const ledger = await read("the ledger", node.readLedger, { files: [], holds: [] });
  const papers = papersOf(ledger, node.now(), call);
  papers.leases = await read("the leases", node.readLeases, []);
  let owners = ownersIn(papers);
  if (thorough || owners.some(({ stake, records }) => stake !== "nothing" && records.length === 0)) {
    papers.cache = await read("the result cache", node.readCache, []);
    const obscure = thorough ? owners.flatMap(fingerprintToRecall) : [];
    if (obscure.length > 0) papers.recalled = await read("the journal", () => node.recallOwners(obscure), []);
    if (papers.cache.length + papers.recalled.length > 0) owners = ownersIn(papers);
  }

  const evidence: Evidence = {
    now: node.now(),
    graceSeconds,
    call,
    unreadPapers: problems[0],
    records: papers.records,
    leases: papers.leases,
    cache: papers.cache,
    links: await attemptAsync(node.readLinks),
    view: { namespaces: [], runningAdds: [], partial: "the processes were not scanned" },
    runtimes: [],
  };
  const conclude = (judgements: Judgement[], adopted: AttachmentRecord[] = []) => ({
    judgements,
    evidence,
    ledger,
    adopted,
    problems: distinct(problems),
  });

  if (!thorough) {
    const unaided = judgeIfAllSettled(owners, evidence);
    if (unaided) return conclude(unaided);
    evidence.view = await viewOrNone(node.glance);
    const atAGlance = judgeIfAllSettled(owners, evidence);
    if (atAGlance) return conclude(atAGlance);
  }

  await lookDeeply(node, owners, evidence);
  // Again, so that a pod that got a dead owner's address during the survey is not taken for that owner.
  evidence.leases = await read("the leases", node.readLeases, papers.leases);
  if (thorough || judge(owners, evidence).some(needsRuntimes)) evidence.runtimes = await node.askRuntimes();

  const isUnsealed = ({ id }: AttachmentRecord) => !papers.sealed.has(idKey(id));
  const adopted = adoptions(owners, factsOf(evidence), new Date().toISOString()).filter(isUnsealed);
  if (adopted.length > 0) {
    evidence.records = [...papers.records, ...adopted];
    owners = ownersIn({ ...papers, records: evidence.records });
  }
  return conclude(judge(owners, evidence), adopted);
}

/** The journal may know a chain that names nobody, or a lease whose record is long gone. */
function fingerprintToRecall({ id, network, stake, groups, records }: Owner): string | string[] {
  if (!id) return groups[0]?.fingerprint ?? [];
  return stake === "lease" && network && records.length === 0 ? chainFingerprint(network, id) : [];
}

async function viewOrNone(look: () => Promise<View>): Promise<View> {
  const view = await attemptAsync(look);
  return view.ok ? view.value : { namespaces: [], runningAdds: [], partial: `/proc cannot be read: ${view.why}` };
}

function judgeIfAllSettled(owners: Owner[], evidence: Evidence): Judgement[] | undefined {
  const judgements = [];
  for (const judgement of judgeEach(owners, evidence)) {
    if (!isSettled(judgement)) return undefined;
    judgements.push(judgement);
  }
  return judgements;
}

/** Whether more evidence could change what a plugin call does about this owner. */
function isSettled({ owner, verdict, byDel }: Judgement): boolean {
  // A record with a link is dropped when the link goes. One without needs the survey, or it would stay for ever.
  if (owner.stake === "nothing") return verdict === "live" || owner.records.every(({ link }) => link);
  if (owner.obstacle || owner.held || (byDel && verdict === "stale")) return true;
  const recorded = owner.records.flatMap(addressesOf);
  return verdict === "live" && owner.addresses.every((address) => recorded.includes(address));
}

function needsRuntimes(judgement: Judgement): boolean {
  const { owner, verdict, testimony } = judgement;
  if (owner.stake === "nothing" || verdict === "live" || isSettled(judgement)) return false;
  return !testimony.some(({ says, fromScan }) => says === "dead" && !fromScan);
}

/** Surveys every namespace, then traces those that no record accounts for and that stand in a verdict's way. */
async function lookDeeply(node: Node, owners: Owner[], evidence: Evidence): Promise<void> {
  evidence.view = await viewOrNone(node.surveyNamespaces);
  const isVerified = ({ link, netns: { path, birth } }: AttachmentRecord) =>
    !link && path && birth && node.birthAt(path) === birth;
  evidence.verified = new Set(evidence.records.filter(isVerified));

  const facts = factsOf(evidence);
  const holders = owners.flatMap(({ addresses }) => addresses.flatMap((address) => facts.holdersOf(address)));
  const strangers = distinct([...holders.filter((namespace) => !facts.isRecorded(namespace)), ...facts.opaque]);
  if (strangers.length === 0) return;
  const peers = await node.tracePeers(strangers);
  for (const namespace of strangers) namespace.peers = peers.get(namespace.inode);
}
