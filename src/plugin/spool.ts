// Concurrent calls share one sweep. The call that gets the leader's lock sweeps for all, and the others put their
// requests in the spool and wait for an answer, without loading the sweep's code. The leader reads the requests before
// the rules, so each call is served by a sweep that began after that call's writes.

import { attemptAsync, type Failure, okValue } from "../host/failure.ts";
import { raisePriority } from "../host/scheduling.ts";
import type { AttachmentRecord } from "../store/record.ts";
import type { Spool, SweepRequest } from "../store/spool.ts";
import { unservedWarning } from "./env.ts";
import type { Session } from "./session.ts";

/**
 * Leads a sweep or waits for one. Whatever the sweep could not do is added to the call's warnings. `record` is the
 * call's own record in its final state.
 */
export async function requestSweep(session: Session, request: SweepRequest, record?: AttachmentRecord): Promise<void> {
  const { warnings } = session.failures;
  await session.followUp.register(request);
  // If the spool cannot be written, as on a full disk, there is neither an answer nor a lead, and the call sweeps
  // alone.
  const { answer, lead } = okValue(await attemptAsync(() => answerOrLead(session, request))) ?? {};
  if (answer) return void warnings.push(...answer);
  if (lead) raisePriority();
  try {
    const { leadSweep } = await import("./lead.ts");
    const answerTo = await leadSweep(session, { own: { request, record }, spool: lead?.spool });
    warnings.push(...answerTo(request));
  } finally {
    lead?.release();
  }
}

async function answerOrLead(
  { store, programs, budget, spoolKey }: Session,
  request: SweepRequest,
): Promise<{ answer?: Failure[]; lead?: { spool: Spool; release(): void } }> {
  const spool = await store.openSpool(spoolKey());
  const releaseAtOnce = spool.lead();
  if (releaseAtOnce) return { lead: { spool, release: releaseAtOnce } };

  const ticket = spool.add(request, { waits: true });
  try {
    while (programs.deadline() > 0) {
      await ticket.pause();
      const answer = ticket.answer();
      if (answer) return { answer };
      // Take over if the leader has ended. A call with too little time for a removal would only delay the other calls.
      const release = programs.deadline() > budget.removalMs && spool.lead();
      if (release) return { lead: { spool, release } };
    }
    return { answer: [unservedWarning(request, "time ran out while it waited for another call's sweep")] };
  } finally {
    ticket.remove();
  }
}
