import { describePod } from "../../cni/args.ts";
import { shortId } from "../../host/text.ts";
import type { Namespace } from "../../netns/view.ts";
import type { AttachmentRecord } from "../../store/formats.ts";
import type { Owner, Testimony } from "../evidence.ts";
import { type Facts, onNetworkOf } from "../facts.ts";

/** Who has one of an owner's addresses. */
export interface Holding {
  address: string;
  /** `served` and `idle`: a namespace that may be the owner's, with and without a process. */
  state: "served" | "idle" | "taken" | "free" | "unknown";
  reason: string;
}

export const isHeld = ({ state }: Holding): boolean => state === "served" || state === "idle";
export const isLost = ({ state }: Holding): boolean => state === "taken" || state === "free";

export function askAddress(owner: Owner, holdings: Holding[]): Testimony | undefined {
  if (holdings.length === 0) return undefined;
  const witness = "address";
  const served = holdings.find(({ state }) => state === "served");
  if (served) return { witness, says: "alive", reason: served.reason };
  const open = holdings.find(isHeld) ?? holdings.find((holding) => !isLost(holding));
  const doubt = open?.reason ?? owner.halfRead;
  if (doubt) return { witness, says: "unknown", reason: doubt };
  return { witness, says: "dead", reason: holdings.map(({ reason }) => reason).join("; "), fromScan: true };
}

export function holdingOf(address: string, owner: Owner, facts: Facts): Holding {
  const holding = (state: Holding["state"], reason: string) => ({ address, state, reason: `${address} ${reason}` });
  const rivals = facts.recordsAt(address).filter((record) => record.id !== owner.id && claims(record, address, facts));
  const lessee = otherLessee(address, owner, facts);
  const isAttached = hasOwnLink(owner, facts);

  const holders = facts
    .holdersOf(address)
    .filter((namespace) => mayBeOurs(namespace, owner, facts))
    .filter((namespace) => !rivals.some((rival) => facts.namespaceOf(rival) === namespace));
  // A lease accounts for one namespace. A second one, or the owner's own link, means that the address was given out twice.
  const lesseeHoldsIt = lessee !== undefined && !isAttached && !rivals.some(({ id }) => id === lessee);
  if (holders.length > (lesseeHoldsIt ? 1 : 0)) {
    const [pid] = holders.flatMap(({ pids }) => pids);
    if (pid) return holding("served", `is held by the namespace of process ${pid}`);
    return holding("idle", `is held by ${holders[0]?.mounts[0] ?? "a namespace"}, in which no process runs`);
  }

  const blindSpot = blindSpotFor(owner, facts);
  const [rival] = rivals;
  const successor = rival?.pod ? describePod(rival.pod) : shortId(rival?.id ?? lessee ?? "");
  if (successor && !(blindSpot && isAttached)) return holding("taken", `now belongs to ${successor}`);
  return blindSpot
    ? holding("unknown", `may be held out of sight: ${blindSpot}`)
    : holding("free", "is held by nothing");
}

/** Why a namespace of this owner's could be missing from the view. */
export function blindSpotFor(owner: Owner, facts: Facts): string | undefined {
  const opaque = facts.opaque.find((namespace) => mayBeOurs(namespace, owner, facts));
  return facts.view.partial ?? (opaque && `process ${opaque.pids[0]} has an interface that shows no address`);
}

/** A lease alone does not tie its owner to our network namespace, so then any namespace counts. */
function mayBeOurs(namespace: Namespace, owner: Owner, facts: Facts): boolean {
  return (owner.stake === "lease" && owner.records.length === 0) || !facts.isAnotherNodes(namespace);
}

/** A dead record claims nothing. */
function claims(record: AttachmentRecord, address: string, facts: Facts): boolean {
  if (facts.call?.verb === "ADD" && record === facts.call.record) return true;
  const namespace = facts.isStanding(record) ? facts.namespaceOf(record) : undefined;
  const isConfirmed = facts.isConfirmed(record) || facts.leasesAt(address).some(({ id }) => id === record.id);
  return isConfirmed && namespace !== undefined && (namespace.addresses.includes(address) || namespace.pids.length > 0);
}

function otherLessee(address: string, owner: Owner, facts: Facts): string | undefined {
  const leases = facts.leasesAt(address).filter(onNetworkOf(owner));
  if (leases.some(({ id }) => id === owner.id)) return undefined;
  const isDead = (id: string) => facts.recordsOf(id).length > 0 && !facts.recordsOf(id).some(facts.isAttached);
  return leases.find(({ id }) => !isDead(id))?.id;
}

function hasOwnLink(owner: Owner, facts: Facts): boolean {
  if (owner.records.length > 0) return owner.records.some(facts.isAttached);
  return facts.cacheOf(owner.id).some(({ hostLink }) => facts.linksNamed(hostLink).length > 0);
}
