// DEL runs the chain in reverse, so `ledger` gets it before portmap does. Usually portmap then removes the pod's rules,
// and this only marks the record as deleted. It asks for a sweep if portmap would leave rules or flows behind, or if
// other pods may have died without a DEL.

import type { Call } from "../cni/call.ts";
import { hasStickyFlows } from "../cni/ports.ts";
import { fingerprintOf } from "../cni/rule-names.ts";
import { deadlineIn, sleep } from "../host/clock.ts";
import { attemptAsync, okValue } from "../host/failure.ts";
import { type AttachmentRecord, addressesOf, idKey } from "../store/record.ts";
import type { SweepRequest } from "../store/spool.ts";
import type { Env } from "../sweep/env.ts";
import { attachmentEvent } from "../sweep/stored.ts";
import { hadNoRules, namesAnotherNetns } from "../verdict/calls.ts";
import { endingsOf } from "../verdict/endings.ts";
import { clearOverride, currentCall, openAttachment, type StoredAttachment } from "./attachment.ts";
import { WHOLE_NODE } from "./env.ts";
import { isSweepDueAtDel } from "./look.ts";
import type { Session } from "./session.ts";
import { requestSweep } from "./spool.ts";

/** How long a DEL waits for a sweep that is removing its rules. A sweep that takes longer was killed or is stuck. */
const LONGEST_REMOVAL_MS = 1000;
const POLL_MS = 10;

export async function del(session: Session): Promise<void> {
  const { call, store, failures } = session;
  const stored = openAttachment(session);
  store.journal([delEvent(call, stored.previous)]);
  // A DEL with this ID but another pod's namespace proves nothing about the recorded pod. So the record stays, and the
  // sweep does not get this call as evidence.
  if (await namesAnotherPod(session, stored.previous)) {
    failures.warn(
      "del-mismatch",
      `this DEL has the ID ${call.id} but another pod's namespace, so the ID's record is not marked as deleted`,
    );
    return requestSweep(session, WHOLE_NODE);
  }
  // A DEL ends the hold of `ledger undo`. The note of `gc --force` stays, so that nothing restores those rules.
  if (!store.overrides.read(idKey(call.id))?.forced) clearOverride(session);

  // In nftables, portmap fails the DEL if a rule disappears while it works. So mark first and then wait: either a sweep
  // sees the mark and leaves the rules to portmap, or this call sees that sweep's note and waits for the removal.
  const record = markDeleted(session, stored);
  if (isPortmapsJob(call, record) && record?.firewall?.backend === "nftables") await waitForRemoval(session, call.id);

  // Other pods may have died without a DEL, so a sweep can be due even if this DEL leaves nothing behind.
  const left = await leftAfterDel(session, record);
  const sweepsAll = left === "rules" || (await isSweepDueAtDel(session));
  if (sweepsAll || left === "flows")
    await requestSweep(session, requestFor(session, record, sweepsAll ? "all" : "own"), record);
}

/** The journal entry. The record supplies the pod and the addresses if the call lacks them. */
const delEvent = (call: Call, record?: AttachmentRecord) =>
  attachmentEvent("del", {
    ...call,
    pod: call.pod ?? record?.pod,
    addresses: call.result?.cidrs ?? record?.addresses ?? [],
    ports: call.mappings ?? [],
    netns: { path: call.netns },
  });

/** Whether the DEL names another namespace than the record does, while the recorded pod's veth still exists. */
async function namesAnotherPod({ call, dataplane }: Session, record?: AttachmentRecord): Promise<boolean> {
  if (!record || !namesAnotherNetns(record, dataplane.netnsInodeAt(call.netns))) return false;
  const links = okValue(await attemptAsync(dataplane.readLinks));
  return endingsOf([record], links, dataplane.now()).linkOf(record) !== undefined;
}

/** portmap finds a pod's rules only if the DEL has the port mappings and the same network name as the ADD had. */
const isPortmapsJob = ({ mappings, network }: Call, record?: AttachmentRecord) =>
  Boolean(mappings?.length) && record?.network === network;

/** Returns the marked record, or undefined if there is none. A repeated DEL keeps the first mark. */
function markDeleted(
  { call, dataplane }: Session,
  { previous, write }: StoredAttachment,
): AttachmentRecord | undefined {
  if (!previous || previous.deleted) return previous;
  const { time, boot, uptime } = dataplane.now();
  const record = {
    ...previous,
    deleted: { time, boot, uptime, byPortmap: isPortmapsJob(call, previous) || undefined },
  };
  write(record);
  return record;
}

/** What may remain of this pod after the rest of the chain has run the DEL. */
async function leftAfterDel(
  { call, dataplane }: Session,
  record?: AttachmentRecord,
): Promise<"nothing" | "flows" | "rules"> {
  // Without a record, only a sweep can tell whether the pod has rules.
  if (!record) return "rules";
  // portmap does not flush UDP and SCTP flows on DEL. A flush works only after the rules are gone, because the next
  // packet would recreate the flow. So for such a pod the sweep removes the rules too.
  if (isPortmapsJob(call, record)) return record.ports.some(hasStickyFlows) ? "flows" : "nothing";
  // The pod may have rules that portmap will not find, because the network was renamed or the DEL has no mappings.
  if (call.mappings?.length || !hadNoRules(record)) return "rules";
  // CRI-O writes port rules itself and removes them before the DEL. Check that none still leads to this pod.
  const mappings = await attemptAsync(dataplane.probeRuntimeMappings);
  if (!mappings.ok) return "rules";
  return mappings.value.some((leadsTo) => addressesOf(record).some(leadsTo)) ? "rules" : "nothing";
}

/** The fingerprint is the hash in the name of the pod's chain, so the sweep finds that chain even without a jump. */
function requestFor(
  session: Session,
  record: AttachmentRecord | undefined,
  owners: SweepRequest["owners"],
): SweepRequest {
  return {
    call: currentCall(session, "DEL"),
    forwards: [],
    fingerprint: fingerprintOf(record ?? session.call),
    owners,
  };
}

/** Waits while a note in `pending/` shows that a sweep is removing this ID's rules. See also sweep/defer.ts. */
async function waitForRemoval({ store: { pending } }: Env, id: string): Promise<void> {
  const isBeingRemoved = () => pending.keys().some((key) => pending.read(key)?.ids?.includes(id));
  const timeLeft = deadlineIn(LONGEST_REMOVAL_MS);
  while (timeLeft() > 0 && isBeingRemoved()) await sleep(POLL_MS);
}
