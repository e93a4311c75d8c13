// What the data directory should keep, after a sweep that read every table and judged every owner.

import { type BootStamp, secondsSince } from "../host/boot-stamp.ts";
import { INITIAL_PID_NAMESPACE } from "../netns/netns.ts";
import type { AttachmentRecord, RuntimeListed } from "../store/record.ts";
import type { Facts } from "./facts.ts";
import { hasHostPorts } from "./owners.ts";
import type { Survey } from "./survey.ts";
import { addedAtOf } from "./witnesses/runtime.ts";

/** Runtimes repeat a DEL, and while its record stays the repeat need not read the firewall. */
const DELETED_RECORD_SECONDS = 60;

/** Records whose attachment is over and has no rules left. `cleared` are the IDs whose rules this sweep has removed. */
export function expiredRecords({ facts, judgements }: Survey, cleared: Set<string | undefined>): AttachmentRecord[] {
  const withRules = new Set(
    judgements.flatMap(({ owner }) => (hasHostPorts(owner) && !cleared.has(owner.id) ? owner.id : [])),
  );
  const withoutNetns = new Set(judgements.flatMap(({ owner, code }) => (code === "netns-gone" ? owner.records : [])));
  const isOver = (record: AttachmentRecord) => {
    // The rules of a pod that was added after they were read are not among them.
    if (withRules.has(record.id) || addedAtOf(record, facts) >= facts.now.uptime) return false;
    if (!record.deleted) return !facts.isActive(record) || withoutNetns.has(record);
    return secondsSince(record.deleted, facts.now) > DELETED_RECORD_SECONDS && !facts.linkOf(record);
  };
  const isNodeGone = ({ hostNamespace }: AttachmentRecord) =>
    facts.view?.pidNamespace === INITIAL_PID_NAMESPACE &&
    !facts.view.blindSpot &&
    !facts.namespaces.some(({ inode }) => inode === hostNamespace);
  return [...facts.records.filter(isOver), ...facts.elsewhere.filter(isNodeGone)];
}

/** An operator's word outlasts a reboot only while something of its container is left. */
export function isOverrideExpired(word: BootStamp & { id: string }, { facts, judgements }: Survey): boolean {
  const isLeft = judgements.some(({ owner }) => owner.id === word.id) || facts.leasesOf(word.id).length > 0;
  return word.boot !== facts.now.boot && !isLeft;
}

/** Which runtime has listed each recorded container since its ADD, or undefined if the ledger knows that already. */
export function newListings(
  facts: Facts,
  records: AttachmentRecord[],
  answeredBy: number,
): RuntimeListed[] | undefined {
  const known: RuntimeListed[] = [];
  const fresh: RuntimeListed[] = [];
  for (const [id, own] of Map.groupBy(records, (record) => record.id)) {
    const addedAt = Math.max(...own.map((record) => addedAtOf(record, facts)));
    const valid = facts.earlierListingsOf(id).filter(({ uptime }) => uptime >= addedAt);
    known.push(...valid);
    for (const {
      runtime: { socket, uptime },
    } of facts.listedAs(id)) {
      if (uptime >= addedAt && !valid.some((sighting) => sighting.socket === socket))
        fresh.push({ id, socket, uptime, answeredBy });
    }
  }
  return fresh.length > 0 ? [...known, ...fresh] : undefined;
}
