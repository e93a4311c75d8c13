import { expectedForwards, type PortMapping } from "../cni/ports.ts";
import { attemptAsync } from "../host/failure.ts";
import type { SweepRequest } from "../store/queue.ts";
import { type AttachmentRecord, addressesOf, goodRecords } from "../store/record.ts";
import { attachmentEvent } from "../sweep/events.ts";
import { addNeedsSweep, expectedButIncomplete, probeCallsForSweep, withRules } from "../verdict/calls/add.ts";
import type { OwnRules } from "../writers/rules.ts";
import { clearOverride, currentCall, lookAtOwnRules, observe, openSlot } from "./attachment.ts";
import type { Session } from "./session.ts";

export async function add(session: Session): Promise<void> {
  const { call, store, dataplane } = session;
  // Until we have looked, any pod may have a dead one's rule before it or leading to it.
  await session.handover.owe(requestFor(session, call.mappings ?? []));
  const slot = openSlot(session);
  const observed = await observe(session, slot.previous);
  // Stored before we look at the rules, so that a sweep that removes them after our look finds the record in its second.
  slot.store(observed);
  clearOverride(session);
  store.journal([attachmentEvent("add", observed)]);

  const [hasOrphans, probe, rules] = await Promise.all([
    mayHaveOrphanedMappings(session),
    attemptAsync(() => dataplane.probeRules(observed)),
    call.mappings?.length === 0 ? undefined : ownRules(session, observed),
  ]);
  const record = rules ? withRules(observed, rules, call.mappings !== undefined) : observed;
  if (record !== observed) slot.store(record);

  const mayHaveUnseenRival = !probe.ok || probeCallsForSweep(record, probe.value);
  if (hasOrphans || mayHaveUnseenRival || addNeedsSweep(record, { previous: slot.previous, rules })) {
    const { haveSwept } = await import("./queue.ts");
    await haveSwept(session, { ...requestFor(session, record.ports), reach: hasOrphans ? "all" : "rivals" }, record);
  }
}

/** CRI-O fails a pod whose port a dead one's element still has, and tells us no port. So every such element must go now. */
async function mayHaveOrphanedMappings({ call, dataplane, store }: Session): Promise<boolean> {
  const found = await attemptAsync(async () => {
    const mappings = await dataplane.probeMappings();
    if (mappings.length === 0) return false;
    const { endingsOf } = await import("../verdict/endings.ts");
    const others = goodRecords(store.readRecords()).filter(({ id }) => id !== call.id);
    const { isActive } = endingsOf(others, await dataplane.readLinks(), dataplane.now());
    const inUse = others.filter((record) => record.link && isActive(record)).flatMap(addressesOf);
    return mappings.some((leadsTo) => !inUse.some(leadsTo));
  });
  return !found.ok || found.value;
}

const requestFor = (session: Session, ports: PortMapping[]): SweepRequest => ({
  call: currentCall(session, "ADD"),
  forwards: expectedForwards(ports, session.call.result?.cidrs ?? []),
  reach: "rivals",
});

/** If a sweep has taken any of them from under portmap, they are put back first. */
async function ownRules(session: Session, record: AttachmentRecord): Promise<OwnRules> {
  const rules = await lookAtOwnRules(session, record);
  const expected = expectedButIncomplete(record, rules);
  if (!expected) return rules;
  const { restoreOwnRules } = await import("../sweep/second-look.ts");
  return (await restoreOwnRules(session, record.id, expected, session.outcome))
    ? lookAtOwnRules(session, record)
    : rules;
}
