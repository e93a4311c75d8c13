import type { AttachmentRecord } from "../../store/formats.ts";
import type { Owner, Testimony } from "../evidence.ts";
import { addressesOf, type Facts } from "../facts.ts";
import { type Holding, isHeld } from "./address.ts";

type Ending = Pick<Testimony, "reason" | "fromScan">;

export function askRecord(owner: Owner, holdings: Holding[], facts: Facts): Testimony {
  const unknown = (reason: string): Testimony => ({ witness: "record", says: "unknown", reason });
  const endings = owner.records.map((record) => endingOf(record, facts));
  const [ending] = endings;
  if (endings.length === 0) return unknown("there is no record of it");
  if (!ending || endings.includes(undefined)) return unknown("nothing on record says that it has ended");

  // IDs come back: podman and nerdctl restart a container under the same one, and our ADD may not have been recorded.
  const held = holdings.find(isHeld);
  if (held) return unknown(`${ending.reason}, but ${held.reason}`);
  const recorded = owner.records.flatMap((record) => [...addressesOf(record), ...record.replaced]);
  const mayBeBack = owner.records.some((record) => mayHaveComeBack(record, facts));
  const unseen = holdings.find(
    ({ state, address }) => state === "unknown" && (mayBeBack || !recorded.includes(address)),
  );
  if (unseen) return unknown(`${ending.reason}, but ${unseen.reason}`);
  return { witness: "record", says: "dead", ...ending };
}

/** Why the recorded attachment is over, if it is. */
export function endingOf(record: AttachmentRecord, facts: Facts): Ending | undefined {
  if (record.boot !== facts.now.boot) return { reason: "it is from an earlier boot" };
  if (record.deleted) return { reason: "it had its DEL" };
  if (facts.isLinkGone(record)) return { reason: `its link ${record.link?.name} is gone` };
  const isGone = !facts.view.partial && record.netns.inode !== undefined && !facts.namespaceOf(record);
  return isGone ? { reason: "its namespace is gone", fromScan: true } : undefined;
}

/**
 * For a view that cannot show who holds an address. A new life would have a new host link, named like the old one,
 * that no record accounts for; and our links are visible from anywhere.
 */
function mayHaveComeBack({ link, boot }: AttachmentRecord, facts: Facts): boolean {
  if (!link || !facts.links.ok) return true;
  const oldest = boot === facts.now.boot ? (link.index ?? 0) : 0;
  const stem = link.name.slice(0, 3);
  return facts.unclaimedLinks.some(({ name, index = oldest }) => index >= oldest && name.startsWith(stem));
}
