import { attemptAsync } from "../host/attempt.ts";
import { idKey } from "../store/record.ts";
import { secondsSinceSweep } from "../store/store.ts";
import { attachmentEvent } from "../sweep/events.ts";
import { hadNoRules, isNodeQuiet, namesAnotherNetns } from "../verdict/calls/del.ts";
import { endingsOf } from "../verdict/endings.ts";
import { currentCall, openSlot } from "./attachment.ts";
import { type Session, tryTo } from "./session.ts";

export async function del(session: Session): Promise<void> {
  const { call, store, dataplane } = session;
  const slot = openSlot(session);
  const { previous } = slot;
  const addresses = call.result?.cidrs ?? previous?.addresses ?? [];
  const pod = call.pod ?? previous?.pod;
  store.journal([
    attachmentEvent("del", { ...call, pod, addresses, ports: call.mappings ?? [], netns: { path: call.netns } }),
  ]);

  const now = dataplane.now();
  const read = await attemptAsync(dataplane.readLinks);
  const links = read.ok ? read.value : undefined;
  if (previous && namesAnotherNetns(previous, dataplane.netnsInodeAt(call.netns), endingsOf([previous], links, now))) {
    const reason = `this DEL has the ID ${call.id} but another pod's namespace, so it is not held against it`;
    session.outcome.warnings.push({ code: "del-mismatch", reason });
    await (await import("./sweep.ts")).sweepFrom(session, {});
    return;
  }
  tryTo(session, "lift the hold", () => store.holds.remove(idKey(call.id)));
  const record = previous && {
    ...previous,
    deleted: previous.deleted ?? { time: now.time, boot: now.boot, uptime: now.uptime },
  };
  if (record && !previous.deleted) slot.store(record);

  const isQuiet = () =>
    isNodeQuiet({
      ...{ now, links, files: store.readRecords() },
      secondsSinceSweep: secondsSinceSweep(store, "any", now),
      hasPendingRemovals: store.pending.keys().length > 0,
    });
  if (record && hadNoRules(record) && !call.mappings?.length && tryTo(session, "read the ledger", isQuiet)) return;

  const { sweepFrom } = await import("./sweep.ts");
  await sweepFrom(session, { calls: [currentCall(session, "DEL", record)], whenCrowded: ({ id }) => id === call.id });
}
