// Runtimes destroy a pod that fails CHECK, so only certainty fails it.

import { FAMILIES } from "../../cni/address.ts";
import { describePort, forwardsMissing } from "../../cni/ports.ts";
import { distinct } from "../../host/collections.ts";
import { type AttachmentRecord, addressesOf } from "../../store/record.ts";
import { reachableForwards, whyUnclear } from "../../writers/rules.ts";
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
