// The call witness: is the call being served this owner's own ADD, CHECK or DEL?

import { distinct } from "../../host/collections.ts";
import type { AttachmentRecord } from "../../store/record.ts";
import { forwardsOf } from "../../writers/rules.ts";
import { type CurrentCall, unread } from "../evidence.ts";
import type { Facts } from "../facts.ts";
import type { OwnerState } from "../interfaces.ts";
import { attachmentsOf, isOnNetworkOf, type Owner } from "../owners.ts";
import { because, type Testimony, witnessNamed } from "../reason.ts";

const { alive } = witnessNamed("call");

/** The addresses of an owner that a DEL releases. */
export interface Release {
  call: CurrentCall;
  addresses: "all" | string[];
}

export function askCall({ owner, isDetached }: OwnerState, facts: Facts): Testimony | undefined {
  const provesLife = (call: CurrentCall) => call.verb !== "DEL" && (isOnNetworkOf(owner, call) || !isDetached);
  const call = facts.callsOf(owner.id).find(provesLife);
  return call && alive(because("own-call", `this call is its ${call.verb}`));
}

/**
 * What the current DEL, if any, releases of this owner. All interfaces of a container on one network may have their
 * rules in one chain, so any sign of a second interface limits the DEL to its own addresses.
 */
export function releaseOf(owner: Owner, facts: Facts): Release | undefined {
  const call = facts.callsOf(owner.id).find(({ verb }) => verb === "DEL");
  if (!call) return undefined;
  const known = attachmentsOf(call.id, facts).filter((each) => each.ifname && isOnNetworkOf(owner, each));
  const own = known.filter(({ ifname }) => ifname === call.ifname);
  if (own.length === 0 && !isOnNetworkOf(owner, call)) return undefined;

  const others = known.filter(({ ifname, record }) => ifname !== call.ifname && !record?.deleted);
  // A record, lease or cached result that shares no address with the DEL is from before a restart of the container.
  // Another interface may have its address now.
  const isSinceRestart = ({ addresses }: { addresses: string[] }) =>
    call.addresses.length === 0 || addresses.some((address) => call.addresses.includes(address));
  // An address that this interface had earlier may be another interface's now, and only these sources would show that.
  const mayMissOthers = unread(facts.evidence, "ledger", "leases", "cache");
  const earlierAddresses = (record?: AttachmentRecord) => (mayMissOthers ? [] : (record?.replaced ?? []));
  const released = [
    ...own.filter(isSinceRestart).flatMap(({ addresses, record }) => [...addresses, ...earlierAddresses(record)]),
    ...call.addresses,
  ];
  const accountsForAll =
    released.length > 0 ? forwardsOf(owner.groups).every(({ address }) => released.includes(address)) : !mayMissOthers;
  if (others.length === 0 && accountsForAll) return { call, addresses: "all" };
  const addresses = distinct(released).filter((address) => !others.some((other) => other.addresses.includes(address)));
  return addresses.length > 0 ? { call, addresses } : undefined;
}
