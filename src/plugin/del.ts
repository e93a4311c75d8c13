import { hasStickyFlows } from "../cni/ports.ts";
import { attemptAsync, okValue } from "../host/failure.ts";
import type { SweepRequest } from "../store/queue.ts";
import { addressesOf, idKey } from "../store/record.ts";
import { secondsSinceSweep } from "../store/store.ts";
import { attachmentEvent } from "../sweep/events.ts";
import { hadNoRules, isSweepFresh, namesAnotherNetns } from "../verdict/calls/del.ts";
import { endingsOf } from "../verdict/endings.ts";
import { chainFingerprint } from "../writers/portmap/fingerprints.ts";
import { clearOverride, currentCall, openSlot } from "./attachment.ts";
import type { Session } from "./session.ts";
import { findSuspects } from "./suspects.ts";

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
  async function readLinks() {
    const read = await attemptAsync(dataplane.readLinks);
    return okValue(read);
  }
  const isMisdirected =
    previous &&
    namesAnotherNetns(previous, dataplane.netnsInodeAt(call.netns)) &&
    endingsOf([previous], await readLinks(), now).linkOf(previous);
  if (isMisdirected) {
    const reason = `this DEL has the ID ${call.id} but another pod's namespace, so it is not held against it`;
    session.outcome.warnings.push({ code: "del-mismatch", reason });
    return (await import("./queue.ts")).haveNodeSwept(session);
  }
  if (!store.overrides.read(idKey(call.id))?.forced) clearOverride(session);
  const byPortmap = (Boolean(call.mappings?.length) && previous?.network === call.network) || undefined;
  const record = previous && {
    ...previous,
    deleted: previous.deleted ?? { time: now.time, boot: now.boot, uptime: now.uptime, byPortmap },
  };
  if (record && !previous.deleted) slot.store(record);
  if (byPortmap && previous?.firewall?.backend === "nftables")
    await (await import("../sweep/defer.ts")).waitForRemoval(session, call.id);

  // A DEL also takes its chain when nothing jumps to it, under the name that the network had at ADD.
  const sweep = async (reach: SweepRequest["reach"]) => {
    const fingerprint = chainFingerprint(record?.network ?? call.network, call.id);
    const request = { call: currentCall(session, "DEL"), forwards: [], fingerprint, reach };
    await (await import("./queue.ts")).haveSwept(session, request, record);
  };
  if (!record || !(call.mappings?.length ? byPortmap : hadNoRules(record))) return sweep("all");
  // In an ordinary stop, CRI-O has removed its own rules by now.
  const left = byPortmap ? undefined : await attemptAsync(dataplane.probeMappings);
  if (left && (!left.ok || left.value.some((leadsTo) => addressesOf(record).some(leadsTo)))) return sweep("all");

  // From here on the DEL is an ordinary one, whose rules portmap removes. But portmap moves no flows, and a steady sender
  // would be pinned again by a rule that is still there, so UDP and SCTP rules go here.
  const isDue = async () =>
    !isSweepFresh(secondsSinceSweep(store, "any", now)) || (await findSuspects(session, now))?.length !== 0;
  if (record.ports.some(hasStickyFlows)) return sweep((await isDue()) ? "all" : "own");
  // Whether a sweep is due is the same question for every DEL of a drain, so one asks it for all that overlap with it. Its
  // link goes when its whole chain has had the DEL, so a DEL that comes after that asks anew. /sys would show the links of
  // whoever mounted it, and /proc/sys shows ours.
  const sign = record.link ? `/proc/sys/net/ipv4/conf/${record.link.name}` : call.netns;
  if (store.takeTurn(session.view(), sign) && (await isDue())) await sweep("all");
}
