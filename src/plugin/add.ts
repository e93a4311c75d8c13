// ADD runs after portmap has written the pod's rules. It records the attachment, and asks for a sweep if another
// owner's rules may block the pod's ports or lead to its address.

import { expectedForwards, type PortMapping } from "../cni/ports.ts";
import { attemptAsync } from "../host/failure.ts";
import { type AttachmentRecord, addressesOf, goodRecords } from "../store/record.ts";
import type { SweepRequest } from "../store/spool.ts";
import { attachmentEvent } from "../sweep/stored.ts";
import { addNeedsSweep, expectedButIncomplete, probeNeedsSweep, withRules } from "../verdict/calls.ts";
import type { OwnRules } from "../writers/port-writer.ts";
import { clearOverride, currentCall, lookUpOwnRules, observe, openAttachment } from "./attachment.ts";
import type { Session } from "./session.ts";
import { requestSweep } from "./spool.ts";

export async function add(session: Session): Promise<void> {
  const { call, store, dataplane } = session;
  // Until the rules have been read, a dead pod's rule may block this pod's port or lead to its address.
  await session.followUp.register(requestFor(session, call.mappings ?? [], "rivals"));

  // Write the record before reading the rules. A sweep that removes the rules after that reading then finds the record
  // in its recheck, and puts them back.
  const stored = openAttachment(session);
  const observed = await observe(session, stored.previous);
  stored.write(observed);
  clearOverride(session);
  store.journal([attachmentEvent("add", observed)]);

  const [hasDeadMappings, probe, rules] = await Promise.all([
    mayHaveDeadMappings(session),
    attemptAsync(() => dataplane.probeRules(observed)),
    call.mappings?.length === 0 ? undefined : readOrRestoreOwnRules(session, observed),
  ]);
  const record = rules ? withRules(observed, rules, call.mappings !== undefined) : observed;
  if (record !== observed) stored.write(record);

  const mayHaveRivals =
    !probe.ok || probeNeedsSweep(record, probe.value) || addNeedsSweep(record, { previous: stored.previous, rules });
  if (hasDeadMappings || mayHaveRivals)
    await requestSweep(session, requestFor(session, record.ports, hasDeadMappings ? "all" : "rivals"), record);
}

/**
 * Whether one of CRI-O's own port mappings may lead to a dead pod. CRI-O fails a new pod if a dead pod's nftables
 * element still has its port, and it does not tell plugins the ports. So all such elements must be removed now.
 */
async function mayHaveDeadMappings({ call, dataplane, store }: Session): Promise<boolean> {
  const found = await attemptAsync(async () => {
    const mappings = await dataplane.probeRuntimeMappings();
    if (mappings.length === 0) return false;
    const { endingsOf } = await import("../verdict/endings.ts");
    const others = goodRecords(store.readRecords()).filter(({ id }) => id !== call.id);
    const { isActive } = endingsOf(others, await dataplane.readLinks(), dataplane.now());
    const inUse = others.filter((record) => record.link && isActive(record)).flatMap(addressesOf);
    return mappings.some((leadsTo) => !inUse.some(leadsTo));
  });
  return !found.ok || found.value;
}

const requestFor = (session: Session, ports: PortMapping[], owners: SweepRequest["owners"]): SweepRequest => ({
  call: currentCall(session, "ADD"),
  forwards: expectedForwards(ports, session.call.result?.cidrs ?? []),
  owners,
});

/** Reads the pod's rules. If a sweep has removed some of them since portmap wrote them, they are put back first. */
async function readOrRestoreOwnRules(session: Session, record: AttachmentRecord): Promise<OwnRules> {
  const rules = await lookUpOwnRules(session, record);
  const expected = expectedButIncomplete(record, rules);
  if (!expected) return rules;
  const { restoreOwnRules } = await import("../sweep/recheck.ts");
  return (await restoreOwnRules(session, record.id, expected)) ? lookUpOwnRules(session, record) : rules;
}
