import { CniError, ErrorCode } from "../cni/errors.ts";
import { mappingsOf } from "../cni/ports.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { attachmentEvent } from "../sweep/events.ts";
import { restoreOwnRules } from "../sweep/second-look.ts";
import { isPresent, isSameAttachment, portsLost } from "../verdict/calls/check.ts";
import { clearOverride, currentCall, lookAtOwnRules, observe, openSlot, type Slot } from "./attachment.ts";
import type { Session } from "./session.ts";
import { sweepAlone } from "./sweep.ts";

export async function check(session: Session): Promise<void> {
  const slot = openSlot(session);
  const seen = await observe(session, slot.previous);
  const isThere = isPresent(seen, session.call.result?.hostLink);
  const known = isThere && slot.previous && isSameAttachment(slot.previous, seen) ? slot.previous : undefined;
  const record = known ?? (isThere ? await adopt(session, slot, seen) : undefined);
  const found = await sweepAlone(session, { ...currentCall(session, "CHECK"), record });

  const lost = known && session.settings.mode === "enforce" ? portsLost(known, found) : [];
  if (!known?.firewall || lost.length === 0) return;
  // A sweep that judged this ID's last life may have just taken them, and not yet looked again.
  if (!(await restoreOwnRules(session, known.id, known.firewall.forwards, session.outcome))) {
    throw new CniError(
      ErrorCode.rulesMissing,
      `the hostPort rules for ${lost.join(", ")} are gone`,
      "run: ledger repair",
    );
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
