// One sweep for a crowd. A call that needs a sweep either leads one for all who wait, or waits without loading the sweep.
// A leader takes the requests before it reads the rules, so each is served by a sweep that began after its own writes.

import { attemptAsync } from "../host/failure.ts";
import { raisePriority } from "../host/priority.ts";
import type { Queue, SweepAnswer, SweepRequest } from "../store/queue.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { unserved, WHOLE_NODE } from "./requests.ts";
import type { Session } from "./session.ts";

/** `record` is the call's own, as it leaves it. */
export async function haveSwept(session: Session, request: SweepRequest, record?: AttachmentRecord): Promise<void> {
  await session.handover.owe(request);
  const turn = await attemptAsync(() => awaitTurn(session, request));
  if (turn.ok && "answer" in turn.value) return void session.outcome.warnings.push(...turn.value.answer);

  // On a disk that takes no file there is no queue, and each call sweeps for itself.
  const lead = turn.ok && "release" in turn.value ? turn.value : undefined;
  if (lead) raisePriority();
  try {
    const { sweepForAll } = await import("./sweep.ts");
    const answerTo = await sweepForAll(session, session.outcome, { own: { request, record }, queue: lead?.queue });
    session.outcome.warnings.push(...answerTo(request));
  } finally {
    lead?.release();
  }
}

export const haveNodeSwept = (session: Session): Promise<void> => haveSwept(session, WHOLE_NODE);

type Turn = { answer: SweepAnswer } | { queue: Queue; release(): void };

async function awaitTurn({ store, programs, budget, view }: Session, request: SweepRequest): Promise<Turn> {
  const queue = await store.openQueue(view());
  const atOnce = queue.lead();
  if (atOnce) return { queue, release: atOnce };

  const ticket = queue.join(request);
  try {
    while (programs.deadline() > 0) {
      await ticket.pause();
      const answer = ticket.answer();
      if (answer) return { answer };
      // A leader that dies loses its lock. One without time to remove anything would only starve those that have it.
      const release = programs.deadline() > budget.removalMs && queue.lead();
      if (release) return { queue, release };
    }
    return { answer: [unserved(request, "time ran out while it waited for another call's sweep")] };
  } finally {
    ticket.leave();
  }
}
