// Decides on leftovers, which name no container or are all that remains of one: empty lease files, result files, the
// firewall plugin's rules, and flows. Removing them needs the same proofs as removing a pod's rules.

import type { CacheFile, CniFile, LeaseFile } from "../cni/attachment.ts";
import { isOlderThan } from "../host/boot-stamp.ts";
import { distinct, indexBy } from "../host/collections.ts";
import type { TableRules } from "../writers/rules.ts";
import { isByPlugin } from "../writers/writers.ts";
import { failedRuntimes, unread } from "./evidence.ts";
import type { Facts } from "./facts.ts";
import { judge } from "./judge.ts";
import { type Owner, ownerAt, ownerOfCached } from "./owners.ts";
import { because, type Reason } from "./reason.ts";
import { EMPTY_REMOVAL, type Removal, subjectOf } from "./removal.ts";

/** libcni writes a result file in one step, so a file that is still incomplete after this long will stay incomplete. */
const WRITING_SECONDS = 10;

/** The leftovers must be read before the evidence, so that they include nothing that a newer pod has written. */
export interface Leftovers {
  leaseFiles: LeaseFile[];
  cacheFiles: (CacheFile & CniFile)[];
  /** The firewall plugin's rules, by table and address. */
  forwardRules: { address: string; table: TableRules }[];
}

/** Whether the search covered this address, and found nothing that has it or is about to get it. */
export function isAddressFree(address: string, facts: Facts): boolean {
  const mayStillUse = (owner: Owner) => owner.held || judge(owner, facts).verdict !== "stale";
  const named = [...facts.leasesAt(address), ...facts.recordsAt(address), ...facts.cacheAt(address)];
  if (facts.isHeld(address) || named.some((each) => mayStillUse(ownerAt(address, each, facts)))) return false;
  // A running ADD may be about to take the address.
  if (facts.view?.runningAdds.length !== 0 || unread(facts.evidence, "ledger")) return false;
  const { uses, testimony } = judge(ownerAt(address, {}, facts), facts);
  return uses.every(({ state }) => state === "free") && testimony.some(({ code }) => code === "address-free");
}

/** Why no runtime can still need this result file. Undefined if one may. */
export function whyUnneeded(file: CacheFile, facts: Facts): Reason<string> | undefined {
  const { id, cached, damage } = file;
  if (facts.isHeld(id)) return undefined;
  if (damage)
    return isOlderThan(WRITING_SECONDS, file.writtenMs, facts.now)
      ? { code: "unreadable-file", reason: "no runtime can read its result file" }
      : undefined;
  // A runtime will send a DEL for each container that it lists, and that DEL reads the file.
  const mayBeListed =
    unread(facts.evidence, "runtimes") || failedRuntimes(facts.evidence).length > 0 || facts.listedAs(id).length > 0;
  if (!cached || mayBeListed || !isOlderThan(facts.evidence.graceSeconds, file.writtenMs, facts.now)) return undefined;
  // The loopback's result names no address, so it is judged together with all of the container's other results.
  const attachments =
    cached.ifname === "lo" ? facts.cacheOf(id) : facts.cacheOf(id).filter(({ network }) => network === cached.network);
  const judgements = attachments.map((each) => judge(ownerOfCached(each, facts), facts));
  const [first] = judgements;
  return first && judgements.every(({ verdict }) => verdict === "stale")
    ? { code: first.code, reason: first.reason }
    : undefined;
}

/**
 * `formerOwners` are the removals of the dead pods that had these addresses. A leftover is attributed to its pod, so
 * that one `undo` restores everything of that pod.
 */
export function planLeftovers(
  { leaseFiles, cacheFiles, forwardRules }: Leftovers,
  facts: Facts,
  formerOwners: Removal[],
): Removal[] {
  const formerAt = indexBy(formerOwners, ({ addresses }) => addresses);
  const empty = leaseFiles.filter(
    (file) => file.text.trim() === "" && isOlderThan(facts.evidence.graceSeconds, file.writtenMs, facts.now),
  );
  const emptyAt = indexBy(empty, ({ address }) => [address]);
  const rulesAt = indexBy(forwardRules, ({ address }) => [address]);
  const free = distinct([...empty, ...forwardRules].map(({ address }) => address)).filter((address) =>
    isAddressFree(address, facts),
  );
  return [
    ...free.map((address) => ({
      ...EMPTY_REMOVAL,
      ...subjectOf(formerAt(address)[0] ?? { network: emptyAt(address)[0]?.network }),
      ...because("address-free", `${address} is held by nothing`),
      addresses: [address],
      tables: rulesAt(address).map(({ table }) => table),
      files: emptyAt(address).map(({ path, text, writtenMs }) => ({ path, text, writtenMs, isLease: true })),
    })),
    ...cacheFiles.flatMap((file) => {
      const { path, text, writtenMs, id, cached } = file;
      const why = whyUnneeded(file, facts);
      return why
        ? {
            ...EMPTY_REMOVAL,
            id,
            network: cached?.network,
            pod: cached?.pod,
            ...why,
            files: [{ path, text, writtenMs }],
          }
        : [];
    }),
  ];
}

/** The name by which `undo` and holds refer to a removal: its container ID, else its chain, address or file name. */
export const handleOfRemoval = ({ id, tables, addresses, files }: Removal): string | undefined =>
  id ?? tables.find(isByPlugin)?.dropsChain ?? addresses[0] ?? (files?.[0] && basename(files[0].path));

const basename = (path: string) => path.slice(path.lastIndexOf("/") + 1);
