import { distinct } from "../../host/collections.ts";
import type { AttachmentRecord } from "../../store/record.ts";
import { forwardsOf } from "../../writers/rules.ts";
import { type CurrentCall, unread } from "../evidence.ts";
import type { Facts } from "../facts.ts";
import type { OwnerState } from "../interfaces.ts";
import { attachmentsOf, isOnNetworkOf, type Owner } from "../owners.ts";
import { because, type Testimony, witnessNamed } from "../reason.ts";

const { alive } = witnessNamed("call");

export function askCall({ owner, isDetached }: OwnerState, facts: Facts): Testimony | undefined {
  const speaks = (call: CurrentCall) => call.verb !== "DEL" && (isOnNetworkOf(owner, call) || !isDetached);
  const call = facts.callsOf(owner.id).find(speaks);
  return call && alive(because("own-call", `this call is its ${call.verb}`));
}

/** What a DEL gives up of its owner. */
export interface Release {
  call: CurrentCall;
  addresses: "all" | string[];
}

/**
 * All interfaces of a container on one network may have their rules in one chain, so any sign of a second interface narrows a
 * DEL to its own addresses.
 */
export function releaseOf(owner: Owner, facts: Facts): Release | undefined {
  const call = facts.callsOf(owner.id).find(({ verb }) => verb === "DEL");
  if (!call) return undefined;
  const known = attachmentsOf(call.id, facts).filter((each) => each.ifname && isOnNetworkOf(owner, each));
  const own = known.filter(({ ifname }) => ifname === call.ifname);
  if (own.length === 0 && !isOnNetworkOf(owner, call)) return undefined;

  const others = known.filter(({ ifname, record }) => ifname !== call.ifname && !record?.deleted);
  // What shares no address with the DEL is of an earlier life of the ID, and another interface may have its address now.
  const isOfThisLife = ({ addresses }: { addresses: string[] }) =>
    call.addresses.length === 0 || addresses.some((address) => call.addresses.includes(address));
  // An address that it had before may be another interface's now, which only these sources would show.
  const mayMissOthers = unread(facts.evidence, "ledger", "leases", "cache");
  const earlier = (record?: AttachmentRecord) => (mayMissOthers ? [] : (record?.replaced ?? []));
  const released = [
    ...own.filter(isOfThisLife).flatMap(({ addresses, record }) => [...addresses, ...earlier(record)]),
    ...call.addresses,
  ];
  const accountsForAll =
    released.length > 0 ? forwardsOf(owner.groups).every(({ address }) => released.includes(address)) : !mayMissOthers;
  if (others.length === 0 && accountsForAll) return { call, addresses: "all" };
  const addresses = distinct(released).filter((mine) => !others.some((other) => other.addresses.includes(mine)));
  return addresses.length > 0 ? { call, addresses } : undefined;
}
