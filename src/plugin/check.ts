// CHECK records a running pod that has no record yet, and sweeps the node if that is due. It fails only if the pod has
// certainly lost rules that it had after its ADD.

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
  const isAttached = isPresent(seen, session.call.result?.hostLink);
  const matching =
    isAttached && stored.previous && isSameAttachment(stored.previous, seen) ? stored.previous : undefined;
  const record = isAttached && !matching ? await adopt(session, stored, seen) : matching;
  if (await isSweepDueAtCheck(session))
    await requestSweep(session, { ...WHOLE_NODE, call: currentCall(session, "CHECK") }, record);
  if (!matching?.firewall) return;
  const present = reachableForwards((await lookUpOwnRules(session, matching)).own);
  if (forwardsMissing(matching.firewall.forwards, present).length > 0) await failIfLost(session, matching);
}

/** Runtimes destroy a pod that fails CHECK, so the rules are read again, from every backend, before it fails. */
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
  // The container may have restarted just as a sweep removed its rules, and that sweep may not have rechecked yet.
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
  // A stored record that does not match shows that the container has had an ADD which `ledger` did not see.
  if (stored.previous) clearOverride(session);
  session.store.journal([attachmentEvent("adopt", record)]);
  return record;
}
