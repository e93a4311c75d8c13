// Whether a DEL is believed, and whether it has to sweep.

import { type BootStamp, isFromElsewhere, secondsSince } from "../../host/boot-stamp.ts";
import type { Link } from "../../netns/netns.ts";
import { type AttachmentRecord, goodRecords, leavesRulesToPlugin, type RecordFile } from "../../store/record.ts";
import { endingsOf } from "../endings.ts";
import type { Judgement } from "../judge.ts";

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
