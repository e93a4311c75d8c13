// A call that needs a sweep either leads one for all waiting calls, or waits for the leader's answer without loading the
// sweep's code. The leader reads the requests before the rules, so each call is served by a sweep that began after its writes.

import { attemptAsync, type Failure, okValue } from "../host/failure.ts";
import { raisePriority } from "../host/scheduling.ts";
import type { AttachmentRecord } from "../store/record.ts";
import type { Spool, SweepRequest } from "../store/spool.ts";
import { unserved } from "./env.ts";
import type { Session } from "./session.ts";

/** `record` is the call's own, as the call leaves it. What the sweep could not do becomes the call's warnings. */
export async function requestSweep(session: Session, request: SweepRequest, record?: AttachmentRecord): Promise<void> {
  const { warnings } = session.failures;
  await session.followUp.register(request);
  // On a disk that takes no file there is no spool, and each call sweeps for itself.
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
  const atOnce = spool.lead();
  if (atOnce) return { lead: { spool, release: atOnce } };

  const ticket = spool.add(request, { waits: true });
  try {
    while (programs.deadline() > 0) {
      await ticket.pause();
      const answer = ticket.answer();
      if (answer) return { answer };
      // A call without the time to remove anything does not lead, since it would only delay those that have the time.
      const release = programs.deadline() > budget.removalMs && spool.lead();
      if (release) return { lead: { spool, release } };
    }
    return { answer: [unserved(request, "time ran out while it waited for another call's sweep")] };
  } finally {
    ticket.remove();
  }
}
