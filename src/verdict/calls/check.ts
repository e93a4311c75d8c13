// Runtimes destroy a pod that fails CHECK, so only certainty fails it.

import { describePort, forwardsMissing } from "../../cni/ports.ts";
import { reachableForwards } from "../../firewall/rules.ts";
import { distinct } from "../../host/collections.ts";
import { type AttachmentRecord, addressesOf } from "../../store/record.ts";
import { unread } from "../evidence.ts";
import type { Survey } from "../inquiry.ts";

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
export function portsLost({ id, firewall }: AttachmentRecord, { facts, judgements }: Survey): string[] {
  const { failures, tables } = facts.evidence.rules;
  const wasRead = failures.length === 0 && tables.some(({ backend }) => backend === firewall?.backend);
  const groups = judgements.flatMap(({ owner }) => (owner.id === id ? owner.groups : []));
  if (!firewall || !wasRead || groups.some(({ doubts }) => doubts.length > 0)) return [];
  // Rules that an operator took away are no fault of the pod's.
  if (unread(facts.evidence, "ledger") || facts.isForced(id)) return [];
  return distinct(forwardsMissing(firewall.forwards, reachableForwards(groups)).map(describePort));
}
