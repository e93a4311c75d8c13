import { withoutPrefix } from "../../cni/address.ts";
import { forwardsOf } from "../../firewall/rules.ts";
import type { Owner, Testimony } from "../evidence.ts";
import { addressesOf, type Facts, onNetworkOf } from "../facts.ts";

export function askCall(owner: Owner, { call }: Facts): Testimony | undefined {
  if (!call || call.verb === "DEL" || call.id !== owner.id || !onNetworkOf(owner)(call)) return undefined;
  return { witness: "call", says: "alive", reason: `this call is its ${call.verb}` };
}

/**
 * What the current DEL gives up of this owner: everything, or some addresses. portmap keeps all interfaces of a
 * container on one network in one chain, so any sign of a second interface narrows it to the DEL's own addresses.
 */
export function releasedByCall(owner: Owner, facts: Facts): "everything" | string[] {
  const { call } = facts;
  if (call?.verb !== "DEL" || call.id !== owner.id) return [];

  const records = facts.recordsOf(call.id).filter(({ ifname, deleted }) => ifname === call.ifname || !deleted);
  const known = [
    ...records.map((record) => ({ ...record, addresses: [...addressesOf(record), ...record.replaced] })),
    ...facts.cacheOf(call.id).map((cached) => ({ ...cached, addresses: cached.cidrs.map(withoutPrefix) })),
    ...facts.leasesOf(call.id).flatMap((lease) => (lease.ifname ? { ...lease, addresses: [lease.address] } : [])),
  ].filter(onNetworkOf(owner));
  const own = known.filter(({ ifname }) => ifname === call.ifname);
  if (own.length === 0 && !onNetworkOf(owner)(call)) return [];

  const others = known.filter(({ ifname }) => ifname !== call.ifname).flatMap(({ addresses }) => addresses);
  const released = [...own.flatMap(({ addresses }) => addresses), ...call.addresses];
  const targets = forwardsOf(owner.groups).map(({ address }) => address);
  const accountsForAll =
    released.length > 0 ? targets.every((target) => released.includes(target)) : !facts.unreadPapers;
  return own.length === known.length && accountsForAll
    ? "everything"
    : released.filter((mine) => !others.includes(mine));
}
