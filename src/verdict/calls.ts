// The decisions that ADD, DEL and CHECK make outside a sweep. Most calls need only these, and never load judge.ts.

import { FAMILIES } from "../cni/address.ts";
import {
  describePort,
  expectedForwards,
  type Forward,
  forwardsMissing,
  mappingsOf,
  overlapping,
} from "../cni/ports.ts";
import { type BootStamp, isFromElsewhere, secondsSince } from "../host/boot-stamp.ts";
import { distinct } from "../host/collections.ts";
import type { Link } from "../netns/netns.ts";
import {
  type AttachmentRecord,
  addressesOf,
  goodRecords,
  leavesRulesToPortmap,
  type RecordFile,
} from "../store/record.ts";
import type { OwnRules, RuleProbe } from "../writers/port-writer.ts";
import { forwardsOf, portKey, type RuleGroup, reachableForwards, whyUnclear } from "../writers/rules.ts";
import { endingsOf } from "./endings.ts";
import { unread } from "./evidence.ts";
import type { Judgement } from "./judge.ts";
import type { Owner } from "./owners.ts";
import type { Survey } from "./survey.ts";

/** How long portmap may take to run a DEL after us. It is next in the chain, but a node drain can delay it. */
const PORTMAP_DEL_SECONDS = 30;

/** What an ADD knows without a sweep. */
interface AddFindings {
  previous?: AttachmentRecord;
  /** Undefined if the firewall was not read, because the pod has no ports. */
  rules?: OwnRules;
}

/** Whether an earlier ADD of this interface may have left rules behind, or other rules may block the pod's ports. */
export function addNeedsSweep(record: AttachmentRecord, { previous, rules }: AddFindings): boolean {
  const addresses = addressesOf(record);
  const previousLeftRules =
    Boolean(previous?.ports.length) && (record.replaced.length > 0 || previous?.network !== record.network);
  const hasOldRules = forwardsOf(rules?.own ?? []).some(({ address }) => !addresses.includes(address));

  const ownPorts = new Set(record.ports.map(({ protocol, hostPort }) => portKey(protocol, hostPort)));
  const mayCollide = ({ rules }: RuleGroup) =>
    rules.some(({ role, ports }) => role !== "helper" && (ports?.some((port) => ownPorts.has(port)) ?? true));
  const mayBeBlocked = Boolean(rules?.failures.length || rules?.others.some(mayCollide));
  return previousLeftRules || hasOldRules || (record.ports.length > 0 && mayBeBlocked);
}

/**
 * Whether the probe found rules that lead to the new pod's address, or rules in another backend that may block its
 * ports. Either kind may be a dead pod's.
 */
export const probeNeedsSweep = ({ ports, firewall }: AttachmentRecord, { isTarget, backends }: RuleProbe): boolean =>
  isTarget || (ports.length > 0 && backends.some((backend) => backend !== firewall?.backend));

/**
 * Returns a test of whether an owner's rules could take the packets of `forwards`, or lead to one of `podAddresses`.
 */
export function interferesWith(forwards: Forward[], podAddresses: string[]): (owner: Owner) => boolean {
  const addresses = new Set(podAddresses);
  const wantedOn = overlapping(forwards, (forward) => forward);
  const collides = (forward: Forward) => addresses.has(forward.address) || wantedOn(forward).length > 0;
  return ({ groups }) => forwardsOf(groups).some(collides);
}

/** All forwards that portmap should have written for this record, or undefined if none of them is missing. */
export function expectedButIncomplete(record: AttachmentRecord, rules: OwnRules): Forward[] | undefined {
  const expected = expectedForwards(record.ports, record.addresses);
  return forwardsMissing(expected, rules.firewall?.forwards ?? []).length > 0 ? expected : undefined;
}

/**
 * Adds to the record the rules that portmap was seen to have written. If the call had no `portMappings` capability, the
 * record's ports are taken from those rules.
 */
export function withRules(
  record: AttachmentRecord,
  { firewall, failures }: OwnRules,
  wasToldPorts: boolean,
): AttachmentRecord {
  if (firewall) return { ...record, firewall, ports: wasToldPorts ? record.ports : mappingsOf(firewall.forwards) };
  return record.ports.length > 0 && failures.length === 0 ? { ...record, unmapped: true } : record;
}

/** Whether a DEL for the namespace `inode` has the ID of a pod that was recorded in another namespace. */
export const namesAnotherNetns = ({ netns, deleted }: AttachmentRecord, inode?: number): boolean =>
  !deleted && inode !== undefined && netns.inode !== undefined && inode !== netns.inode;

export const hadNoRules = ({ ports, firewall, replaced }: AttachmentRecord): boolean =>
  ports.length + replaced.length === 0 && !firewall;

/**
 * A key for each record that is corrupt or may have left rules behind: it has ports, and either its link is not found
 * or it had a DEL whose rules portmap does not remove.
 */
export function suspectRecordKeys(files: RecordFile[], links: Link[], now: BootStamp): string[] {
  const records = goodRecords(files).filter((record) => !isFromElsewhere(record, now));
  const { linkOf } = endingsOf(records, links, now);
  const looksDead = (record: AttachmentRecord) =>
    record.ports.length > 0 && (record.deleted ? !leavesRulesToPortmap(record) : !linkOf(record));
  return [
    ...files.flatMap(({ state, path }) => (state === "corrupt" ? path : [])),
    ...records.filter(looksDead).map(({ id, ifname, time }) => `${id} ${ifname} ${time}`),
  ];
}

/**
 * Whether portmap may be removing this owner's rules right now, which would make our batch fail. The main plugin
 * deletes the link only after portmap has finished, so `links` must have been read before the rules.
 */
export function isLeftToPortmap({ owner, del }: Judgement, links: Link[], now: BootStamp): boolean {
  const isUnderWay = (record: AttachmentRecord) =>
    awaitsPortmap(record, now) && (!record.link || links.some(({ index }) => index === record.link?.index));
  return !del && owner.records.some(isUnderWay);
}

/** Whether the record had a DEL with mappings so recently that portmap may not have run yet. */
export const awaitsPortmap = (record: AttachmentRecord, now: BootStamp): boolean =>
  Boolean(record.deleted && leavesRulesToPortmap(record) && secondsSince(record.deleted, now) < PORTMAP_DEL_SECONDS);

/**
 * Whether a stored record describes the attachment that CHECK sees, and not one from before the container restarted.
 */
export function isSameAttachment(stored: AttachmentRecord, seen: AttachmentRecord): boolean {
  const agree = <Value>(a?: Value, b?: Value) => a === undefined || b === undefined || a === b;
  return (
    !stored.deleted &&
    stored.boot === seen.boot &&
    stored.network === seen.network &&
    agree(stored.netns.inode, seen.netns.inode) &&
    agree(stored.netns.birth, seen.netns.birth) &&
    agree(stored.netns.cookie, seen.netns.cookie) &&
    agree(stored.link?.index, seen.link?.index) &&
    addressesOf(seen).every((address) => addressesOf(stored).includes(address))
  );
}

/** Whether CHECK has found an attachment to record. Runtimes also send CHECK for sandboxes that are long dead. */
export const isPresent = ({ netns, link, addresses }: AttachmentRecord, hostLink?: string): boolean =>
  netns.inode !== undefined && (link !== undefined || !hostLink) && addresses.length > 0;

/**
 * The ports whose rules the pod had at its ADD and has certainly lost. Any doubt gives an empty list, because runtimes
 * destroy a pod that fails CHECK.
 */
export function portsLost({ id, network, firewall }: AttachmentRecord, { facts, judgements }: Survey): string[] {
  const { rules } = facts.evidence;
  const wasRead =
    rules.failures.length === 0 &&
    rules.tables.some(({ backend }) => backend === firewall?.backend) &&
    !FAMILIES.some((family) => whyUnclear(rules, { id, network }, family));
  const groups = judgements.flatMap(({ owner }) => (owner.id === id ? owner.groups : []));
  if (!firewall || !wasRead || groups.some(({ doubts }) => doubts.length > 0)) return [];
  // The pod must not fail for rules that `gc --force` removed, and only the ledger shows whether it did.
  if (unread(facts.evidence, "ledger") || facts.isForced(id)) return [];
  return distinct(forwardsMissing(firewall.forwards, reachableForwards(groups)).map(describePort));
}
