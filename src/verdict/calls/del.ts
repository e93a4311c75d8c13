// Whether a DEL is believed, and whether it has to sweep.

import { type BootStamp, isFromElsewhere } from "../../host/boot-stamp.ts";
import type { Link } from "../../netns/netns.ts";
import { type AttachmentRecord, goodRecords, type RecordFile } from "../../store/record.ts";
import { type Endings, endingsOf } from "../endings.ts";

const FRESH_SWEEP_SECONDS = 60;

/** The recorded attachment is still there, and this DEL is about to take the interface of the namespace `inode`. */
export function namesAnotherNetns(record: AttachmentRecord, inode: number | undefined, { linkOf }: Endings): boolean {
  const isAnother = inode !== undefined && record.netns.inode !== undefined && inode !== record.netns.inode;
  return isAnother && !record.deleted && linkOf(record) !== undefined;
}

export const hadNoRules = ({ ports, firewall, replaced }: AttachmentRecord): boolean =>
  ports.length + replaced.length === 0 && !firewall;

export interface NodeState {
  secondsSinceSweep: number;
  files: RecordFile[];
  hasPendingRemovals: boolean;
  links?: Link[];
  now: BootStamp;
}

/** Whether a sweep would find nothing that the last one did not. */
export function isNodeQuiet({ secondsSinceSweep, files, hasPendingRemovals, links, now }: NodeState): boolean {
  if (secondsSinceSweep > FRESH_SWEEP_SECONDS || hasPendingRemovals) return false;
  const records = goodRecords(files).filter((record) => !isFromElsewhere(record, now));
  const { linkOf } = endingsOf(records, links, now);
  const looksDead = (record: AttachmentRecord) => record.ports.length > 0 && (record.deleted || !linkOf(record));
  return !files.some(({ state }) => state === "corrupt") && !records.some(looksDead);
}
