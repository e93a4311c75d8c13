// Sorts rules, records and leases by the container and network that they belong to.

import { withoutPrefix } from "../cni/address.ts";
import type { FoundLease } from "../cni/leases.ts";
import { chainFingerprint, instanceFingerprint } from "../firewall/fingerprints.ts";
import type { RuleGroup, RuleReading } from "../firewall/rules.ts";
import { distinct } from "../host/text.ts";
import type { Removal } from "../store/formats.ts";
import { idKey } from "../store/records.ts";
import type { Identity } from "../sweep/node.ts";
import type { Owner } from "./evidence.ts";
import { addressesOf, indexBy, onNetworkOf } from "./facts.ts";
import type { Papers } from "./papers.ts";

export interface Stakes {
  /** Whether a lease alone makes an owner. */
  leases: boolean;
  graceSeconds: number;
}

type Name = Partial<Pick<Identity, "id" | "network">>;

export function assembleOwners({ tables, failures }: RuleReading, papers: Papers, stakes: Stakes): Owner[] {
  const shelf = shelve(papers);
  const named = new Map<string, Name & { groups: RuleGroup[] }>();
  const entryFor = ({ id, network }: Name, key = `${network} ${id}`) => {
    const entry = named.get(key) ?? { id, network, groups: [] };
    named.set(key, entry);
    return entry;
  };
  const groups = tables.flatMap((table) => table.groups);
  const identify = identifier(groups, papers, shelf);
  for (const group of groups) {
    const name = identify(group);
    entryFor(name, name.id ? undefined : group.fingerprint).groups.push(group);
  }
  for (const record of papers.records) if (!record.deleted) entryFor(record);
  if (stakes.leases) for (const lease of papers.leases) entryFor(lease);

  return [...named.values()].map(({ groups, ...name }) => {
    const ruleAddresses = groups.flatMap(({ rules }) => rules.flatMap(({ address }) => address ?? []));
    const owner = ownerNamed(name, ruleAddresses, shelf);
    const stake = groups.length > 0 ? "rules" : stakes.leases && owner.leases.length > 0 ? "lease" : "nothing";
    const key = name.id && papers.sealed.size + papers.holds.size > 0 ? idKey(name.id) : "";
    const isKnown = owner.records.length + shelf.cacheOf(name.id).length + shelf.recalledOf(name.id).length > 0;
    return {
      ...owner,
      groups,
      stake,
      obstacle:
        papers.sealed.get(key) ??
        (stake === "lease" ? leaseObstacle(owner.leases, isKnown, papers, stakes) : undefined) ??
        ruleObstacle(name, groups, isKnown || owner.leases.length > 0),
      halfRead: failures.find(({ backend }) => groups.some((group) => group.backend === backend))?.why,
      held: papers.holds.has(key),
    };
  });
}

/** The owners of rules that are no longer there, in the same order. */
export function ownersOfRemovals(removals: Removal[], papers: Papers): Owner[] {
  const shelf = shelve(papers);
  return removals.map(({ id, network, addresses, cuts }) => ({
    ...ownerNamed({ id, network }, addresses, shelf),
    groups: [],
    stake: cuts.length > 0 ? "rules" : "lease",
    held: false,
  }));
}

type Shelf = ReturnType<typeof shelve>;

const shelve = ({ records, leases, cache, recalled }: Papers) => ({
  recalledOf: indexBy(recalled, ({ id }) => [id]),
  recordsOf: indexBy(records, ({ id }) => [id]),
  leasesOf: indexBy(leases, ({ id }) => [id]),
  cacheOf: indexBy(cache, ({ id }) => [id]),
});

function ownerNamed(name: Name, ruleAddresses: string[], shelf: Shelf) {
  const records = shelf.recordsOf(name.id).filter(({ network }) => network === name.network);
  const leases = shelf.leasesOf(name.id).filter(onNetworkOf(name));
  const pod = [...shelf.recordsOf(name.id), ...shelf.cacheOf(name.id), ...shelf.recalledOf(name.id)].find(
    (paper) => paper.pod,
  )?.pod;
  const addresses = distinct([
    ...ruleAddresses,
    ...records.flatMap(addressesOf),
    ...leases.map(({ address }) => address),
  ]);
  return { ...name, pod, records, leases, addresses };
}

/** Finds whose a group is, where its comments do not say it all. */
function identifier(groups: RuleGroup[], papers: Papers, shelf: Shelf): (group: RuleGroup) => Name {
  let ownersOf: ((fingerprint?: string) => Identity[]) | undefined;
  return (group) => {
    if (group.id) return { id: group.id, network: group.network ?? networkOf(group, shelf) };
    // Hashing every known ID is the slow way, so it waits until a group needs it.
    ownersOf ??= indexBy<Identity & { ifname?: string }, string>(
      [
        ...groups.flatMap(({ id, network }) => (id && network ? { id, network } : [])),
        ...[papers.records, papers.leases, papers.cache, papers.recalled].flat(),
      ],
      ({ network, id, ifname }) => [chainFingerprint(network, id), ifname && instanceFingerprint(network, id, ifname)],
    );
    const { id = group.idPrefix, network = group.network } = ownersOf(group.fingerprint)[0] ?? {};
    return { id, network };
  };
}

function networkOf({ id, rules }: RuleGroup, shelf: Shelf): string | undefined {
  const attachments = [
    ...shelf.recordsOf(id).map((record) => ({ network: record.network, addresses: addressesOf(record) })),
    ...shelf.leasesOf(id).map(({ network, address }) => ({ network, addresses: [address] })),
    ...shelf.cacheOf(id).map(({ network, cidrs }) => ({ network, addresses: cidrs.map(withoutPrefix) })),
  ];
  const [only, ...others] = distinct(attachments.map(({ network }) => network));
  const withTarget = attachments.find(({ addresses }) => addresses.includes(rules[0]?.address ?? ""));
  return withTarget?.network ?? (others.length === 0 ? only : undefined);
}

/** A hash or a UUID, as every runtime makes them: not a word that an administrator would write. */
const looksGenerated = (id: string) => /[0-9a-f]{12}/.test(id);

function ruleObstacle({ id, network }: Name, groups: RuleGroup[], isKnown: boolean): string | undefined {
  const [first] = groups;
  if (!first) return undefined;
  if (!id) return `${first.chain ?? first.fingerprint} is not the hash of any known or commented container`;
  if (!network && !isKnown && !looksGenerated(id)) return "its comment is not known to be a container ID";
  const doubt = groups.find(({ doubts }) => doubts.length > 0)?.doubts[0];
  const isBare = groups.every(({ rules }) => rules.every(({ role, address }) => role === "helper" && !address));
  return doubt ?? (isBare && !isKnown ? "its chain names no address yet" : undefined);
}

function leaseObstacle(leases: FoundLease[], isKnown: boolean, papers: Papers, stakes: Stakes): string | undefined {
  if (leases.some(({ id }) => papers.elsewhere.has(id))) return "it was recorded in another network namespace";
  if (isKnown) return undefined;
  if (leases.some(({ id, ifname }) => !ifname && !looksGenerated(id)))
    return "its lease looks like a manual reservation";
  // host-local writes the lease before anything holds the address.
  const isYoung = leases.some(({ ageSeconds }) => ageSeconds < stakes.graceSeconds);
  return isYoung ? `its lease is under ${stakes.graceSeconds} s old, and its ADD may be under way` : undefined;
}
