// What names no container, or outlives all else of one: empty lease files, result files, the firewall plugin's rules and
// flows. Each goes on the same proofs as a pod's rules.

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

/** libcni writes a result in one go, so a file that is still cut short after this long will stay so. */
const WRITING_SECONDS = 10;

/** Whether a search that covers this address has found nothing that holds it, or is about to. */
export function isAddressFree(address: string, facts: Facts): boolean {
  const isSpokenFor = (owner: Owner) => owner.held || judge(owner, facts).verdict !== "stale";
  const named = [...facts.leasesAt(address), ...facts.recordsAt(address), ...facts.cacheAt(address)];
  if (facts.isHeld(address) || named.some((each) => isSpokenFor(ownerAt(address, each, facts)))) return false;
  // An ADD that is running may be about to take it.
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
  // A runtime sends a DEL, which reads the file, for whatever it lists.
  const mayBeListed =
    unread(facts.evidence, "runtimes") || failedRuntimes(facts.evidence).length > 0 || facts.listedAs(id).length > 0;
  if (!cached || mayBeListed || !isOlderThan(facts.evidence.graceSeconds, file.writtenMs, facts.now)) return undefined;
  // The loopback's result names no address, so it goes with the container's others.
  const attachments =
    cached.ifname === "lo" ? facts.cacheOf(id) : facts.cacheOf(id).filter(({ network }) => network === cached.network);
  const judgements = attachments.map((each) => judge(ownerOfCached(each, facts), facts));
  const [first] = judgements;
  return first && judgements.every(({ verdict }) => verdict === "stale")
    ? { code: first.code, reason: first.reason }
    : undefined;
}

/** All of it must have been read before the evidence, so that what a new pod writes is not among it. */
export interface Leftovers {
  leaseFiles: LeaseFile[];
  cacheFiles: (CacheFile & CniFile)[];
  /** The firewall plugin's rules, by table and address. */
  forwardRules: { address: string; table: TableRules }[];
}

/** `formerOwners` names the dead pods whose addresses these were, so that one `undo` brings back all of a pod. */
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

const basename = (path: string) => path.slice(path.lastIndexOf("/") + 1);

/** What `undo` and a hold know a removal by: its container, else its chain, its address or its file. */
export const handleOfRemoval = ({ id, tables, addresses, files }: Removal): string | undefined =>
  id ?? tables.find(isByPlugin)?.dropsChain ?? addresses[0] ?? (files?.[0] && basename(files[0].path));
