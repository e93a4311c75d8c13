// Not finding an attachment proves its end only if the search could have found it. This file finds the reasons why a
// search may have missed it.

import { type Family, familyOf } from "../cni/address.ts";
import { describeNetns, INITIAL_PID_NAMESPACE, isNested, type Link, type Netns } from "../netns/netns.ts";
import type { RuntimeListing } from "../runtimes/runtime.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { failedRuntimes, unread } from "./evidence.ts";
import { type Bridge, type Facts, mayHideAddress, nodeBlindSpot, outOfSight } from "./facts.ts";
import type { Listed } from "./indexes.ts";
import type { Interface, OwnerState } from "./interfaces.ts";
import type { Owner } from "./owners.ts";
import { because, type Reason } from "./reason.ts";

/** Why this owner's processes and mounts may be missing from the view. */
export function processBlindSpot(owner: Owner, facts: Facts): Reason | undefined {
  const { view } = facts;
  if (!view || view.blindSpot || view.pidNamespace === INITIAL_PID_NAMESPACE) return nodeBlindSpot(facts);
  // A container's processes are in the PID namespace of the runtime that started them, or below it.
  const addedHere = ({ pidNamespace }: AttachmentRecord) => pidNamespace === view.pidNamespace;
  const records = owner.records.filter(({ boot, pidNamespace }) => boot === facts.now.boot && pidNamespace);
  const isRuntimeHere =
    records.some(
      (record) =>
        (addedHere(record) && record.caller) || facts.listings.some((runtime) => wasMadeBy(runtime, record, facts)),
    ) || facts.listedAs(owner.id).some(({ runtime }) => runtime.daemon);
  if (isRuntimeHere) return undefined;
  return records.every(addedHere) ? nodeBlindSpot(facts) : outOfSight("it was added in another PID namespace");
}

/** Whether this runtime ran the record's ADD. The daemon may have restarted since. */
export const wasMadeBy = ({ daemon }: RuntimeListing, { boot, caller }: AttachmentRecord, { now }: Facts): boolean =>
  boot === now.boot && daemon !== undefined && daemon.command === caller?.command;

/** Why the owner could be using this address in a namespace where we have not seen it. */
export function addressBlindSpot(
  address: string,
  { owner, interfaces, blindSpot }: OwnerState,
  facts: Facts,
): Reason | undefined {
  const failure = unread(facts.evidence, "links", "processes", "namespaces");
  if (failure) return failure;
  const bridge = facts.bridgeFor(address);
  // Veths are followed from the host, so a pod behind a veth is found whatever /proc shows.
  const isBehindVeth = bridge?.hasOnlyVeths || interfaces.every(({ hadLink }) => hadLink);
  const mayBeOwners = (netns: Netns) => {
    if (facts.otherContainerIn(netns, owner.id)) return false;
    if (netns.hostLinks.length > 0)
      return netns.hostLinks.some((link) => mayBeOwnersLink(link, interfaces, bridge, facts));
    return !isBehindVeth && mayBeOurs(netns, owner, facts);
  };
  const suspect = facts
    .withoutAddressOn(bridge)
    .find((netns) => mayBeOwners(netns) && mayHideAddress(netns, blindSpot));
  if (!suspect) return isBehindVeth ? undefined : blindSpot;
  const what = suspect.unreadable ? `cannot be read: ${suspect.unreadable}` : "has an interface that shows no address";
  return outOfSight(`${describeNetns(suspect)} ${what}`);
}

/**
 * Whether this namespace may be the owner's, and not a nested cluster's. A pod whose veth was moved behind a middlebox
 * looks nested too, but it has a claim to its namespace. An owner that has only a lease is not tied to our network
 * namespace, so any nested namespace may be its own.
 */
export const mayBeOurs = (netns: Netns, { id, removable, records }: Owner, facts: Facts): boolean =>
  !isNested(netns) ||
  facts.claimsBy(id).some((claim) => claim.netns === netns) ||
  (removable === "lease" && records.length === 0);

export const describeListed = ({ runtime, sandbox }: Listed): string =>
  `${runtime.runtime} lists it as ${sandbox.stateName}`;

/** Why the owner may be alive although other containers have all of its known addresses. */
export function doubtOnSuccessor(subject: OwnerState, facts: Facts): Reason | undefined {
  return presenceOf(subject, facts) ?? unreadFamily(subject, facts) ?? unread(facts.evidence, "leases", "cache");
}

/** Why not finding this owner's addresses or namespace is no proof, even though the search covered them. */
export function doubtOnAbsence(subject: OwnerState, facts: Facts): Reason | undefined {
  const { evidence } = facts;
  return (
    doubtOnSuccessor(subject, facts) ??
    unread(evidence, "runtimes") ??
    failedRuntimes(evidence)[0] ??
    startingIn(subject.owner, facts)
  );
}

/** Whether this veth could be the owner's, either from its known ADD or from a restart that was not recorded. */
function mayBeOwnersLink(link: Link, interfaces: Interface[], bridge: Bridge | undefined, facts: Facts): boolean {
  if (interfaces.some((own) => own.link === link)) return true;
  if (bridge && link.master !== bridge.index) return false;
  // Link indexes only grow, and an interface has one link at a time. So a veth can have replaced a recorded link only
  // if that link is gone and the veth's index is higher.
  return interfaces.some(({ record, link: present }) => {
    const recorded = record?.boot === facts.now.boot ? record.link?.index : undefined;
    return recorded === undefined || (!present && link.index > recorded);
  });
}

/**
 * An address can be in use without being on an interface, as with DPDK. So an attachment whose link or namespace exists
 * may still have its address.
 */
function presenceOf({ owner, interfaces }: OwnerState, facts: Facts): Reason | undefined {
  const attached = interfaces.filter(({ isDetached }) => !isDetached);
  const link = attached.find((each) => each.link)?.link;
  if (link) return because("link-exists", `its link ${link.name} exists`);
  const [claim] = attached.length > 0 ? facts.claimsBy(owner.id) : [];
  return claim && because("netns-exists", `its container may be in ${describeNetns(claim.netns)}`);
}

/**
 * The owner's rules in an unreadable table may name another address. That matters only if a namespace that may be the
 * owner's has an address of that table's family.
 */
function unreadFamily({ owner: { id, groups, addresses }, interfaces }: OwnerState, facts: Facts): Reason | undefined {
  const bridges = addresses.length > 0 ? addresses.map(facts.bridgeFor) : [undefined];
  const mayLeadTo = ({ hostLinks }: Netns) =>
    hostLinks.length === 0 ||
    hostLinks.some((link) => bridges.some((bridge) => mayBeOwnersLink(link, interfaces, bridge, facts)));
  const mayHave = (netns: Netns, family: Family) =>
    !facts.otherContainerIn(netns, id) &&
    mayLeadTo(netns) &&
    (netns.unreadable !== undefined || netns.addresses.some(({ address }) => familyOf(address) === family));
  const failure = facts.evidence.rules.failures.find(
    ({ backend, family }) =>
      groups.some((group) => group.backend === backend) &&
      (!family || facts.namespaces.some((netns) => mayHave(netns, family))),
  );
  return failure && because("source-failed", failure.why);
}

function startingIn({ id }: Owner, facts: Facts): Reason | undefined {
  const listed = facts.listedAs(id).find(({ sandbox }) => sandbox.state === "changing");
  return listed && because("runtime-starting", describeListed(listed));
}
