import { forwardsMissing, mappingsOf } from "../cni/ports.ts";
import { Failure } from "../host/failure.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { attachmentEvent } from "../sweep/stored.ts";
import { isPresent, isSameAttachment, portsLost } from "../verdict/calls.ts";
import type { Owner } from "../verdict/owners.ts";
import { reachableForwards } from "../writers/rules.ts";
import {
  clearOverride,
  currentCall,
  lookUpOwnRules,
  observe,
  openAttachment,
  type StoredAttachment,
} from "./attachment.ts";
import { WHOLE_NODE } from "./env.ts";
import { isSweepDueAtCheck } from "./look.ts";
import type { Session } from "./session.ts";
import { requestSweep } from "./spool.ts";

export async function check(session: Session): Promise<void> {
  const stored = openAttachment(session);
  const seen = await observe(session, stored.previous);
  const isThere = isPresent(seen, session.call.result?.hostLink);
  const known = isThere && stored.previous && isSameAttachment(stored.previous, seen) ? stored.previous : undefined;
  const record = known ?? (isThere ? await adopt(session, stored, seen) : undefined);
  if (await isSweepDueAtCheck(session))
    await requestSweep(session, { ...WHOLE_NODE, call: currentCall(session, "CHECK") }, record);
  if (!known?.firewall) return;
  const present = reachableForwards((await lookUpOwnRules(session, known)).own);
  if (forwardsMissing(known.firewall.forwards, present).length > 0) await failIfLost(session, known);
}

/** Runtimes destroy a pod that fails CHECK, so this looks again, in every backend. */
async function failIfLost(session: Session, record: AttachmentRecord): Promise<void> {
  const [{ isReporting }, { survey }, { restoreOwnRules }] = await Promise.all([
    import("./lead.ts"),
    import("../sweep/survey.ts"),
    import("../sweep/recheck.ts"),
  ]);
  if (isReporting(session)) return;
  const calls = () => [{ ...currentCall(session, "CHECK"), record }];
  const only = ({ id }: Owner) => id === record.id;
  const found = await survey(session, { depth: "hostports" }, { thorough: false, withLeases: false, calls, only });
  const lost = portsLost(record, found);
  if (lost.length === 0) return;
  // A sweep that judged this ID's last life may have just taken them, and not yet looked again.
  if (!(await restoreOwnRules(session, record.id, record.firewall?.forwards ?? []))) {
    throw new Failure("cni-rules-missing", `the hostPort rules for ${lost.join(", ")} are gone`, {
      hint: "run: ledger repair",
    });
  }
}

async function adopt(session: Session, stored: StoredAttachment, seen: AttachmentRecord): Promise<AttachmentRecord> {
  const { mappings } = session.call;
  const record = {
    ...seen,
    ports: mappings ?? mappingsOf((await lookUpOwnRules(session, seen)).firewall?.forwards ?? []),
  };
  stored.write(record);
  // A record of another life shows that there has been an ADD which we did not see.
  if (stored.previous) clearOverride(session);
  session.store.journal([attachmentEvent("adopt", record)]);
  return record;
}
