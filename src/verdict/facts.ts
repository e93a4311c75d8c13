import { withoutPrefix } from "../cni/address.ts";
import { isOpaque, type Namespace } from "../netns/view.ts";
import type { AttachmentRecord } from "../store/formats.ts";
import type { Evidence } from "./evidence.ts";

export const addressesOf = (record: AttachmentRecord): string[] => record.addresses.map(withoutPrefix);

/** A look-up from each of an item's keys to the items that have it. */
export function indexBy<Item, Key>(items: Item[], keysOf: (item: Item) => (Key | undefined)[]): (key?: Key) => Item[] {
  const index = new Map<Key | undefined, Item[]>();
  for (const item of items) {
    for (const key of keysOf(item)) {
      if (key === undefined) continue;
      const found = index.get(key);
      if (found) found.push(item);
      else index.set(key, [item]);
    }
  }
  return (key) => index.get(key) ?? [];
}

export type Facts = ReturnType<typeof factsOf>;

/** The evidence with its indexes, and the notions that several witnesses share. */
export function factsOf(evidence: Evidence) {
  const { now, records, view } = evidence;
  const links = evidence.links.ok ? evidence.links.value : [];
  const thisBoot = records.filter(({ boot }) => boot === now.boot);
  const linksNamed = indexBy(links, ({ name }) => [name]);
  const linksNumbered = indexBy(links, ({ index }) => [index]);
  const recordsOnLink = indexBy(thisBoot, ({ link }) => [link && `${link.name} ${link.index}`]);
  const recordsInNamespace = indexBy(thisBoot, ({ netns }) => [netns.inode]);
  const namespacesNumbered = indexBy(view.namespaces, ({ inode }) => [inode]);

  /** By ifindex, because a link can be renamed, and Calico gives a pod's successor the same name. */
  function isLinkGone({ link }: Pick<AttachmentRecord, "link">): boolean {
    if (!link || !evidence.links.ok) return false;
    const [sameIndex] = linksNumbered(link.index);
    if (!sameIndex) return !linksNamed(link.name).some(({ index }) => index === undefined || link.index === undefined);
    return sameIndex.name !== link.name && recordsOnLink(`${sameIndex.name} ${sameIndex.index}`).length > 0;
  }

  /** The next pod usually gets a dead pod's inode. Without a link to tell by, only that pod's record shows it. */
  function isInodeReused(record: AttachmentRecord): boolean {
    return recordsInNamespace(record.netns.inode).some(
      (other) => other.id !== record.id && other.ifname === record.ifname && other.uptime > record.uptime,
    );
  }

  const isAttached = (record: AttachmentRecord) =>
    record.boot === now.boot && !isLinkGone(record) && !isInodeReused(record);

  /** Nothing short of a scan says that this attachment has ended. */
  const isStanding = (record: AttachmentRecord) => !record.deleted && isAttached(record);

  const namespaceOf = (record: AttachmentRecord): Namespace | undefined =>
    isAttached(record) ? namespacesNumbered(record.netns.inode)[0] : undefined;

  /** More than an inode, which the next pod may have by now, shows that the recorded attachment is the present one. */
  const isConfirmed = (record: AttachmentRecord) =>
    (record.link !== undefined && evidence.links.ok) ||
    evidence.verified?.has(record) === true ||
    (evidence.call?.verb === "ADD" && record === evidence.call.record);

  const isRecorded = ({ inode }: Namespace) => recordsInNamespace(inode).some(isAttached);

  /** None of its veths ends here, or only on an index that belongs to another pod's link. */
  const isAnotherNodes = ({ inode, peers }: Namespace) =>
    peers?.every(({ name, index }) =>
      recordsOnLink(`${name} ${index}`).some(({ netns }) => netns.inode !== undefined && netns.inode !== inode),
    ) ?? false;

  const opaque = view.namespaces.filter(
    (namespace) =>
      isOpaque(namespace) && !isRecorded(namespace) && !view.runningAdds.some(({ inode }) => inode === namespace.inode),
  );

  const listed = evidence.runtimes.flatMap((answer) =>
    answer.outcome === "listed" ? answer.sandboxes.map((sandbox) => ({ answer, sandbox })) : [],
  );

  return {
    ...evidence,
    opaque,
    isLinkGone,
    isAttached,
    isStanding,
    isConfirmed,
    isRecorded,
    isAnotherNodes,
    namespaceOf,
    linksNamed,
    unclaimedLinks: links.filter(({ name, index }) => !recordsOnLink(`${name} ${index}`).some(isStanding)),
    holdersOf: indexBy(view.namespaces, ({ addresses }) => addresses),
    recordsOf: indexBy(records, ({ id }) => [id]),
    recordsAt: indexBy(records, addressesOf),
    leasesOf: indexBy(evidence.leases, ({ id }) => [id]),
    leasesAt: indexBy(evidence.leases, ({ address }) => [address]),
    cacheOf: indexBy(evidence.cache, ({ id }) => [id]),
    listingsOf: indexBy(listed, ({ sandbox }) => [sandbox.id]),
  };
}

/** An nftables rule names no network, so an owner may have none. */
export const onNetworkOf =
  (owner: { network?: string }) =>
  ({ network }: { network: string }): boolean =>
    owner.network === undefined || network === owner.network;
