// What a record and the host's links say by themselves. Every DEL needs this much, so it imports little.

import type { BootStamp } from "../host/boot-stamp.ts";
import { indexBy } from "../host/collections.ts";
import type { Link } from "../netns/netns.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { because, type Reason } from "./reason.ts";

export interface Endings {
  linksNamed(name?: string): Link[];
  linkOf(record: AttachmentRecord): Link | undefined;
  /** Why the recorded attachment is over, if that is proven. */
  endingOf(record: AttachmentRecord): Reason | undefined;
  isActive(record: AttachmentRecord): boolean;
}

/** `links` is undefined if they were not read. */
export function endingsOf(records: AttachmentRecord[], links: Link[] | undefined, now: BootStamp): Endings {
  const linksNamed = indexBy(links ?? [], ({ name }) => [name]);
  const linksNumbered = indexBy(links ?? [], ({ index }) => [index]);
  const recordsOn = indexBy(records, ({ boot, link }) => [
    boot === now.boot && link ? `${link.name} ${link.index}` : undefined,
  ]);

  /** By index, because a link can be renamed, and Calico gives a pod's successor the same name. */
  function linkOf({ link, boot }: AttachmentRecord): Link | undefined {
    if (!link || boot !== now.boot) return undefined;
    const [found] = link.index === undefined ? linksNamed(link.name) : linksNumbered(link.index);
    const isAnothers = found && found.name !== link.name && recordsOn(`${found.name} ${found.index}`).length > 0;
    return isAnothers ? undefined : found;
  }

  function endingOf(record: AttachmentRecord): Reason | undefined {
    if (record.boot !== now.boot) return because("earlier-boot", "it is from an earlier boot");
    if (record.deleted) return because("had-del", "it had its DEL");
    if (links && record.link && !linkOf(record)) return because("link-gone", `its link ${record.link.name} is gone`);
    return undefined;
  }

  return { linksNamed, linkOf, endingOf, isActive: (record: AttachmentRecord) => !endingOf(record) };
}
