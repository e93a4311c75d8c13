// Whether an ADD has to sweep, and for whom. Most do not, and never load the judge.

import { expectedForwards, type Forward, forwardsMissing, mappingsOf, overlapping } from "../../cni/ports.ts";
import { type AttachmentRecord, addressesOf } from "../../store/record.ts";
import type { OwnRules, RuleProbe } from "../../writers/port-writer.ts";
import { forwardsOf, portKey, type RuleGroup } from "../../writers/rules.ts";
import type { Owner } from "../owners.ts";

/** What an ADD knows without a sweep. */
export interface Neighbourhood {
  previous?: AttachmentRecord;
  /** Undefined if the firewall was not read, because the pod has no ports. */
  rules?: OwnRules;
}

export function addNeedsSweep(record: AttachmentRecord, { previous, rules }: Neighbourhood): boolean {
  const addresses = addressesOf(record);
  const leavesRules =
    Boolean(previous?.ports.length) && (record.replaced.length > 0 || previous?.network !== record.network);
  const hasOldRules = forwardsOf(rules?.own ?? []).some(({ address }) => !addresses.includes(address));

  const ownPorts = new Set(record.ports.map(({ protocol, hostPort }) => portKey(protocol, hostPort)));
  const mayCollide = ({ rules }: RuleGroup) =>
    rules.some(({ role, ports }) => role !== "helper" && (ports?.some((port) => ownPorts.has(port)) ?? true));
  const mayBeBlocked = Boolean(rules?.failures.length || rules?.others.some(mayCollide));
  return leavesRules || hasOldRules || (record.ports.length > 0 && mayBeBlocked);
}

/** A dead pod's rules send its traffic to whichever pod has its address now, and they block a port from any backend. */
export const probeCallsForSweep = ({ ports, firewall }: AttachmentRecord, { isTarget, backends }: RuleProbe): boolean =>
  isTarget || (ports.length > 0 && backends.some((backend) => backend !== firewall?.backend));

/** A test of whether an owner's rules could take the packets of these `forwards`, or lead to one of these addresses. */
export function interferesWith(forwards: Forward[], podAddresses: string[]): (owner: Owner) => boolean {
  const addresses = new Set(podAddresses);
  const wantedOn = overlapping(forwards, (forward) => forward);
  const collides = (forward: Forward) => addresses.has(forward.address) || wantedOn(forward).length > 0;
  return ({ groups }) => forwardsOf(groups).some(collides);
}

/** The rules that the port plugin should have written for this record, if any of them was not seen. */
export function expectedButIncomplete(record: AttachmentRecord, rules: OwnRules): Forward[] | undefined {
  const expected = expectedForwards(record.ports, record.addresses);
  return forwardsMissing(expected, rules.firewall?.forwards ?? []).length > 0 ? expected : undefined;
}

/** The record, with what the port plugin was seen to have written. Without the capability, that also gives its ports. */
export function withRules(
  record: AttachmentRecord,
  { firewall, failures }: OwnRules,
  wasToldPorts: boolean,
): AttachmentRecord {
  if (firewall) return { ...record, firewall, ports: wasToldPorts ? record.ports : mappingsOf(firewall.forwards) };
  return record.ports.length > 0 && failures.length === 0 ? { ...record, unmapped: true } : record;
}
