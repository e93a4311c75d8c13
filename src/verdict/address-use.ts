// Works out who has each of an owner's addresses now.

import { describeContainer } from "../cni/names.ts";
import type { Netns } from "../netns/netns.ts";
import { describeNetns } from "../netns/netns.ts";
import { addressesOf } from "../store/record.ts";
import { addressBlindSpot, mayBeOurs } from "./coverage.ts";
import type { Facts } from "./facts.ts";
import type { OwnerState } from "./interfaces.ts";
import type { Owner } from "./owners.ts";
import { podOf } from "./owners.ts";
import type { Reason, ReasonCode } from "./reason.ts";

export interface AddressUse extends Reason {
  address: string;
  /**
   * Who has the address:
   * - `served`: a namespace that may be the owner's, and has a process.
   * - `idle`: such a namespace without a process.
   * - `released`: only the interface that had its DEL, which the main plugin is about to delete.
   * - `taken`: only the host, or namespaces that are proven to be other containers'.
   * - `free`: nothing, and the search covered the address.
   * - `unknown`: the owner may have it where the search could not see.
   */
  state: "served" | "idle" | "released" | "taken" | "free" | "unknown";
  /** The address is `taken` by a container that has its own proof of life. */
  hasLiveUser?: boolean;
}

export const isInUse = ({ state }: AddressUse): boolean => state === "served" || state === "idle";
export const isLost = ({ state }: AddressUse): boolean => state === "released" || state === "taken" || state === "free";

export function useOf(address: string, subject: OwnerState, facts: Facts): AddressUse {
  const { owner, interfaces } = subject;
  const use = (state: AddressUse["state"], code: ReasonCode, text: string) => ({
    address,
    state,
    code,
    reason: `${address} ${text}`,
  });
  const holders = facts.holdersOf(address).filter((netns) => mayBeOurs(netns, owner, facts));
  const possiblyOwn = holders.filter((netns) => !facts.otherContainerIn(netns, owner.id));

  // A restarted container gets a new link. So an address behind the recorded link still belongs to the attachment that
  // had its DEL.
  const isReleased = (netns: Netns) =>
    interfaces.some(
      ({ record, link, ending }) =>
        ending &&
        record?.deleted &&
        link &&
        link === facts.linkOf(record) &&
        netns.hostLinks.includes(link) &&
        addressesOf(record).includes(address),
    );
  const kept = possiblyOwn.filter((netns) => !isReleased(netns));
  const served = kept.find(({ pids }) => pids.length > 0);
  if (served) return use("served", "address-served", `is held by ${describeNetns(served)}`);
  if (kept[0]) {
    const how = subject.blindSpot ? "is seen" : "runs";
    return use("idle", "address-idle", `is held by ${describeNetns(kept[0])}, in which no process ${how}`);
  }
  if (possiblyOwn.length > 0) return use("released", "had-del", "is on the interface that had its DEL");

  // Check for blind spots first: an address can be assigned twice, so finding another user does not rule the owner out.
  const blindSpot = addressBlindSpot(address, subject, facts);
  if (blindSpot) return use("unknown", blindSpot.code, `may be held out of sight: ${blindSpot.reason}`);
  const other = otherUserOf(address, holders, owner, facts);
  if (other) return { ...use("taken", "address-taken", `now belongs to ${other.name}`), hasLiveUser: other.isLive };
  if (facts.hostAddressesAt(address).length > 0) return use("taken", "address-free", "is the host's own, and no pod's");
  return use("free", "address-free", "is held by nothing");
}

function otherUserOf(address: string, holders: Netns[], owner: Owner, facts: Facts) {
  const onInterface = holders.map((netns) => ({ id: facts.otherContainerIn(netns, owner.id), netns }));
  // A virtual machine or gVisor sandbox has its address on no interface, but its record names the address.
  const recorded = facts
    .recordsAt(address)
    .filter((record) => record.id !== owner.id && facts.isActive(record))
    .flatMap((record) => facts.claimsBy(record.id).filter((claim) => claim.record === record && claim.isProven));
  const [user] = [...onInterface, ...recorded];
  if (!user?.id) return undefined;
  return {
    name: describeContainer({ id: user.id, pod: podOf(user.id, facts) }),
    isLive: user.netns.pids.length > 0 || facts.callsOf(user.id).some(({ verb }) => verb !== "DEL"),
  };
}
