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

/** A removal that takes longer has been killed, or is stuck. */
const LONGEST_REMOVAL_MS = 1000;
const POLL_MS = 10;

export async function del(session: Session): Promise<void> {
  const { call, store, failures } = session;
  const stored = openAttachment(session);
  store.journal([delEvent(call, stored.previous)]);
  if (await namesAnotherPod(session, stored.previous)) {
    failures.warn(
      "del-mismatch",
      `this DEL has the ID ${call.id} but another pod's namespace, so it is not held against it`,
    );
    return requestSweep(session, WHOLE_NODE);
  }
  if (!store.overrides.read(idKey(call.id))?.forced) clearOverride(session);

  // Mark first, then wait: either a sweep sees the mark and leaves the rules to portmap, or we wait for its removal.
  const record = markDeleted(session, stored);
  if (isPortmapsJob(call, record) && record?.firewall?.backend === "nftables") await waitForRemoval(session, call.id);

  // Other pods may have died without a DEL, so a sweep can be due even if this DEL leaves nothing.
  const left = await leftAfterDel(session, record);
  const sweepsAll = left === "rules" || (await isSweepDueAtDel(session));
  if (sweepsAll || left === "flows")
    await requestSweep(session, requestFor(session, record, sweepsAll ? "all" : "own"), record);
}

const delEvent = (call: Call, record?: AttachmentRecord) =>
  attachmentEvent("del", {
    ...call,
    pod: call.pod ?? record?.pod,
    addresses: call.result?.cidrs ?? record?.addresses ?? [],
    ports: call.mappings ?? [],
    netns: { path: call.netns },
  });

/** Whether the DEL is for another namespace than the record's, while the recorded pod still has its link. */
async function namesAnotherPod({ call, dataplane }: Session, record?: AttachmentRecord): Promise<boolean> {
  if (!record || !namesAnotherNetns(record, dataplane.netnsInodeAt(call.netns))) return false;
  const links = okValue(await attemptAsync(dataplane.readLinks));
  return endingsOf([record], links, dataplane.now()).linkOf(record) !== undefined;
}

/** portmap removes a pod's rules only if its DEL has the mappings, and the network still has the name that it had at ADD. */
const isPortmapsJob = ({ mappings, network }: Call, record?: AttachmentRecord) =>
  Boolean(mappings?.length) && record?.network === network;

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

/** What would remain of this pod once the rest of the chain has had the DEL. */
async function leftAfterDel(
  { call, dataplane }: Session,
  record?: AttachmentRecord,
): Promise<"nothing" | "flows" | "rules"> {
  if (!record) return "rules";
  // portmap flushes no flows. They can be flushed only after the rule is gone, or a steady sender's next packet meets it.
  if (isPortmapsJob(call, record)) return record.ports.some(hasStickyFlows) ? "flows" : "nothing";
  if (call.mappings?.length || !hadNoRules(record)) return "rules";
  // A runtime that writes the rules itself has removed them before it sends the DEL, unless that failed.
  const mappings = await attemptAsync(dataplane.probeMappings);
  return mappings.ok && !mappings.value.some((leadsTo) => addressesOf(record).some(leadsTo)) ? "nothing" : "rules";
}

/** The fingerprint lets the sweep find the pod's chain even if nothing jumps to it. */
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

/** Waits for a sweep that began to remove this ID's rules before the record was marked. sweep/defer.ts has the other side. */
async function waitForRemoval({ store: { pending } }: Env, id: string): Promise<void> {
  const isUnderWay = (key: string) => pending.read(key)?.ids?.includes(id);
  for (const patience = deadlineIn(LONGEST_REMOVAL_MS); patience() > 0 && pending.keys().some(isUnderWay); )
    await sleep(POLL_MS);
}
