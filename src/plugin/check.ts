import { CniError, ErrorCode } from "../cni/errors.ts";
import { describePort, forwardsMissing, mappingsOf } from "../cni/ports.ts";
import { reachableForwards } from "../firewall/rules.ts";
import { attemptAsync } from "../host/attempt.ts";
import { readVantage } from "../host/clock.ts";
import { distinct } from "../host/text.ts";
import type { AttachmentRecord } from "../store/formats.ts";
import { attachmentEvent } from "../sweep/events.ts";
import type { Survey } from "../sweep/survey.ts";
import { currentCall, observe, openSlot, type Slot } from "./attachment.ts";
import { peek } from "./peek.ts";
import type { Session } from "./session.ts";
import { sweepFrom } from "./sweep.ts";

export async function check(session: Session): Promise<void> {
  const slot = openSlot(session);
  const { previous } = slot;
  const known = previous && !previous.deleted && previous.boot === readVantage().boot ? previous : undefined;
  const record = known ?? (await adopt(session, slot));
  const { survey } = await sweepFrom(session, { call: currentCall(session, "CHECK", record) });

  // Runtimes destroy a pod that fails CHECK, so only certainty fails it.
  const lost = known && session.settings.mode === "enforce" ? portsLost(known, survey) : [];
  if (lost.length > 0) {
    throw new CniError(
      ErrorCode.rulesMissing,
      `the hostPort rules for ${lost.join(", ")} are gone`,
      "run: ledger repair",
    );
  }
}

async function adopt(session: Session, slot: Slot): Promise<AttachmentRecord | undefined> {
  const record = observe(session);
  const isThere = record.netns.inode !== undefined && (record.link || !session.call.result?.hostLink);
  if (!isThere || record.addresses.length === 0) return undefined;
  if (!session.call.mappings) {
    const seen = await attemptAsync(() => peek(session, record));
    record.ports = mappingsOf(seen.ok ? (seen.value.firewall?.forwards ?? []) : []);
  }
  slot.store(record);
  session.journal([attachmentEvent("adopt", record)]);
  return record;
}

function portsLost({ id, firewall }: AttachmentRecord, { rules, judgements }: Survey): string[] {
  const wasRead = rules.failures.length === 0 && rules.tables.some(({ backend }) => backend === firewall?.backend);
  const groups = judgements.flatMap(({ owner }) => (owner.id === id ? owner.groups : []));
  if (!firewall || !wasRead || groups.some(({ doubts }) => doubts.length > 0)) return [];
  return distinct(forwardsMissing(firewall.forwards, reachableForwards(groups)).map(describePort));
}
