// The decisions of ADD, DEL and CHECK that need no sweep. Most calls make only these, and never load the judge.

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
  leavesRulesToPlugin,
  type RecordFile,
} from "../store/record.ts";
import type { OwnRules, RuleProbe } from "../writers/port-writer.ts";
import { forwardsOf, portKey, type RuleGroup, reachableForwards, whyUnclear } from "../writers/rules.ts";
import { endingsOf } from "./endings.ts";
import { unread } from "./evidence.ts";
import type { Judgement } from "./judge.ts";
import type { Owner } from "./owners.ts";
import type { Survey } from "./survey.ts";

/** What an ADD knows without a sweep. */
interface AddFindings {
  previous?: AttachmentRecord;
  /** Undefined if the firewall was not read, because the pod has no ports. */
  rules?: OwnRules;
}

export function addNeedsSweep(record: AttachmentRecord, { previous, rules }: AddFindings): boolean {
  const addresses = addressesOf(record);
  const leavesRules =
    Boolean(previous?.ports.length) && (record.replaced.length > 0 || previous?.network !== record.network);
  const hasOldRules = forwardsOf(rules?.own ?? []).some(({ address }) => !addresses.includes(address));

  const ownPorts = new Set(record.ports.map(({ protocol, hostPort }) => portKey(protocol, hostPort)));
  const mayCollide = ({ rules }: RuleGroup) =>
    rules.some(({ role, ports }) => role !== "helper" && (ports?.some((port) => ownPorts.has(port)) ?? true));
  const mayBeBlocked = Boolean(rules?.failures.length || rules?.others.some(mayCollide));
  return leavesRules || hasOldRules || (record.ports.length > 0 && mayBeBlocked);
}

/** A dead pod's rules send its traffic to whichever pod has its address now, and they block a port from any backend. */
export const probeCallsForSweep = ({ ports, firewall }: AttachmentRecord, { isTarget, backends }: RuleProbe): boolean =>
  isTarget || (ports.length > 0 && backends.some((backend) => backend !== firewall?.backend));

/** A test of whether an owner's rules could take the packets of these `forwards`, or lead to one of these addresses. */
export function interferesWith(forwards: Forward[], podAddresses: string[]): (owner: Owner) => boolean {
  const addresses = new Set(podAddresses);
  const wantedOn = overlapping(forwards, (forward) => forward);
  const collides = (forward: Forward) => addresses.has(forward.address) || wantedOn(forward).length > 0;
  return ({ groups }) => forwardsOf(groups).some(collides);
}

/** The rules that the port plugin should have written for this record, if any of them was not seen. */
export function expectedButIncomplete(record: AttachmentRecord, rules: OwnRules): Forward[] | undefined {
  const expected = expectedForwards(record.ports, record.addresses);
  return forwardsMissing(expected, rules.firewall?.forwards ?? []).length > 0 ? expected : undefined;
}

/** The record, with what the port plugin was seen to have written. Without the capability, that also gives its ports. */
export function withRules(
  record: AttachmentRecord,
  { firewall, failures }: OwnRules,
  wasToldPorts: boolean,
): AttachmentRecord {
  if (firewall) return { ...record, firewall, ports: wasToldPorts ? record.ports : mappingsOf(firewall.forwards) };
  return record.ports.length > 0 && failures.length === 0 ? { ...record, unmapped: true } : record;
}

// Whether a DEL is believed, and whether it has to sweep.

/** The port plugin is next in the chain, but in a drain it can wait long for its turn. */
const PLUGIN_SECONDS = 30;

/** Whether this DEL, which is about to take the interface of the namespace `inode`, carries another pod's ID. */
export const namesAnotherNetns = ({ netns, deleted }: AttachmentRecord, inode?: number): boolean =>
  !deleted && inode !== undefined && netns.inode !== undefined && inode !== netns.inode;

export const hadNoRules = ({ ports, firewall, replaced }: AttachmentRecord): boolean =>
  ports.length + replaced.length === 0 && !firewall;

/** A key for each record that is corrupt, or that suggests by its link or its DEL that rules were left behind. */
export function lookingDead(files: RecordFile[], links: Link[], now: BootStamp): string[] {
  const records = goodRecords(files).filter((record) => !isFromElsewhere(record, now));
  const { linkOf } = endingsOf(records, links, now);
  const looksDead = (record: AttachmentRecord) =>
    record.ports.length > 0 && (record.deleted ? !leavesRulesToPlugin(record) : !linkOf(record));
  return [
    ...files.flatMap(({ state, path }) => (state === "corrupt" ? path : [])),
    ...records.filter(looksDead).map(({ id, ifname, time }) => `${id} ${ifname} ${time}`),
  ];
}

/**
 * Whether the port plugin may be removing this owner's rules right now, so that our batch would fail on them. The main plugin
 * takes the link after that has ended, so `links` must be older than the rules.
 */
export function isLeftToPlugin({ owner, del }: Judgement, links: Link[], now: BootStamp): boolean {
  const isUnderWay = (record: AttachmentRecord) =>
    awaitsPlugin(record, now) && (!record.link || links.some(({ index }) => index === record.link?.index));
  return !del && owner.records.some(isUnderWay);
}

/** It has had a DEL with mappings so lately that the port plugin may not have had its turn. */
export const awaitsPlugin = (record: AttachmentRecord, now: BootStamp): boolean =>
  Boolean(record.deleted && leavesRulesToPlugin(record) && secondsSince(record.deleted, now) < PLUGIN_SECONDS);

// Runtimes destroy a pod that fails CHECK, so only certainty fails it.

/** Whether a stored record is of the attachment that CHECK has before it, and not of an earlier life of the same ID. */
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

/** Whether CHECK has found an attachment to record: runtimes also send it for sandboxes that are long dead. */
export const isPresent = ({ netns, link, addresses }: AttachmentRecord, hostLink?: string): boolean =>
  netns.inode !== undefined && (link !== undefined || !hostLink) && addresses.length > 0;

/** The ports whose rules the pod had at its ADD, and certainly has no more. */
export function portsLost({ id, network, firewall }: AttachmentRecord, { facts, judgements }: Survey): string[] {
  const { rules } = facts.evidence;
  const wasRead =
    rules.failures.length === 0 &&
    rules.tables.some(({ backend }) => backend === firewall?.backend) &&
    !FAMILIES.some((family) => whyUnclear(rules, { id, network }, family));
  const groups = judgements.flatMap(({ owner }) => (owner.id === id ? owner.groups : []));
  if (!firewall || !wasRead || groups.some(({ doubts }) => doubts.length > 0)) return [];
  // Rules that an operator took away are no fault of the pod's.
  if (unread(facts.evidence, "ledger") || facts.isForced(id)) return [];
  return distinct(forwardsMissing(firewall.forwards, reachableForwards(groups)).map(describePort));
}
