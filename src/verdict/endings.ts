// Whether a recorded attachment has ended, judged only by its record and the host's links. Every DEL loads this file,
// so it imports little.

import type { BootStamp } from "../host/boot-stamp.ts";
import { indexBy } from "../host/collections.ts";
import type { Link } from "../netns/netns.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { because, type Reason } from "./reason.ts";

export interface Endings {
  linksNamed(name?: string): Link[];
  /** The record's host link, if it still exists. */
  linkOf(record: AttachmentRecord): Link | undefined;
  /** The proof that the recorded attachment has ended, if there is one. */
  endingOf(record: AttachmentRecord): Reason | undefined;
  isActive(record: AttachmentRecord): boolean;
}

/** `links` is undefined if the links were not read. */
export function endingsOf(records: AttachmentRecord[], links: Link[] | undefined, now: BootStamp): Endings {
  const linksNamed = indexBy(links ?? [], ({ name }) => [name]);
  const linksWithIndex = indexBy(links ?? [], ({ index }) => [index]);
  const recordsOn = indexBy(records, ({ boot, link }) => [
    boot === now.boot && link ? `${link.name} ${link.index}` : undefined,
  ]);

  /** Looks the link up by index, because a link can be renamed and Calico gives a pod's successor the same name. */
  function linkOf({ link, boot }: AttachmentRecord): Link | undefined {
    if (!link || boot !== now.boot) return undefined;
    const [found] = link.index === undefined ? linksNamed(link.name) : linksWithIndex(link.index);
    const isOtherRecordsLink =
      found && found.name !== link.name && recordsOn(`${found.name} ${found.index}`).length > 0;
    return isOtherRecordsLink ? undefined : found;
  }

  function endingOf(record: AttachmentRecord): Reason | undefined {
    if (record.boot !== now.boot) return because("earlier-boot", "it is from an earlier boot");
    if (record.deleted) return because("had-del", "it had its DEL");
    if (links && record.link && !linkOf(record)) return because("link-gone", `its link ${record.link.name} is gone`);
    return undefined;
  }

  return { linksNamed, linkOf, endingOf, isActive: (record: AttachmentRecord) => !endingOf(record) };
}
