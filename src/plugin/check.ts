import { forwardsMissing, mappingsOf } from "../cni/ports.ts";
import { attempt, Failure } from "../host/failure.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { secondsSinceSweep } from "../store/store.ts";
import { attachmentEvent } from "../sweep/events.ts";
import { isPresent, isSameAttachment, portsLost } from "../verdict/calls/check.ts";
import { isSweepFresh } from "../verdict/calls/del.ts";
import type { Owner } from "../verdict/owners.ts";
import { reachableForwards } from "../writers/rules.ts";
import { clearOverride, currentCall, lookAtOwnRules, observe, openSlot, type Slot } from "./attachment.ts";
import { WHOLE_NODE } from "./requests.ts";
import type { Session } from "./session.ts";
import { findSuspects } from "./suspects.ts";

/** Stands for the suspects when the records cannot be read, so that a run of such CHECKs still sweeps only once. */
const UNKNOWN = "unknown";

export async function check(session: Session): Promise<void> {
  const slot = openSlot(session);
  const seen = await observe(session, slot.previous);
  const isThere = isPresent(seen, session.call.result?.hostLink);
  const known = isThere && slot.previous && isSameAttachment(slot.previous, seen) ? slot.previous : undefined;
  const record = known ?? (isThere ? await adopt(session, slot, seen) : undefined);
  if (await takeDueSweep(session)) {
    const { haveSwept } = await import("./queue.ts");
    await haveSwept(session, { ...WHOLE_NODE, call: currentCall(session, "CHECK") }, record);
  }
  if (!known?.firewall) return;
  const present = reachableForwards((await lookAtOwnRules(session, known)).own);
  if (forwardsMissing(known.firewall.forwards, present).length > 0) await failIfLost(session, known);
}

/**
 * CRI-O sends CHECK for each sandbox in turn before it serves the kubelet. So a CHECK sweeps only if the last sweep is old,
 * or something looks dead that did not when a CHECK last swept. The note comes first, since the follow-up ends a late sweep.
 */
async function takeDueSweep(session: Session): Promise<boolean> {
  const { store, dataplane } = session;
  const now = dataplane.now();
  const suspects = (await findSuspects(session, now)) ?? [UNKNOWN];
  const isFresh = (kind: "any" | "check") => isSweepFresh(secondsSinceSweep(store, kind, now));
  const seen = new Set(isFresh("check") ? store.last.read("check")?.suspects : []);
  if ((isFresh("any") || isFresh("check")) && suspects.every((suspect) => seen.has(suspect))) return false;
  // Without the note, the next CHECK only sweeps again.
  attempt(() => store.last.write("check", { ...now, suspects }));
  return true;
}

/** Runtimes destroy a pod that fails CHECK, so this looks again, in every backend. */
async function failIfLost(session: Session, record: AttachmentRecord): Promise<void> {
  const [{ isReporting }, { survey }, { restoreOwnRules }] = await Promise.all([
    import("./sweep.ts"),
    import("../sweep/gather.ts"),
    import("../sweep/second-look.ts"),
  ]);
  if (isReporting(session)) return;
  const calls = () => [{ ...currentCall(session, "CHECK"), record }];
  const only = ({ id }: Owner) => id === record.id;
  const found = await survey(session, { depth: "hostports" }, { thorough: false, withLeases: false, calls, only });
  const lost = portsLost(record, found);
  if (lost.length === 0) return;
  // A sweep that judged this ID's last life may have just taken them, and not yet looked again.
  if (!(await restoreOwnRules(session, record.id, record.firewall?.forwards ?? [], session.outcome))) {
    throw new Failure("cni-rules-missing", `the hostPort rules for ${lost.join(", ")} are gone`, {
      hint: "run: ledger repair",
    });
  }
}

async function adopt(session: Session, slot: Slot, seen: AttachmentRecord): Promise<AttachmentRecord> {
  const { mappings } = session.call;
  const record = {
    ...seen,
    ports: mappings ?? mappingsOf((await lookAtOwnRules(session, seen)).firewall?.forwards ?? []),
  };
  slot.store(record);
  // A record of another life shows that there has been an ADD which we did not see.
  if (slot.previous) clearOverride(session);
  session.store.journal([attachmentEvent("adopt", record)]);
  return record;
}
