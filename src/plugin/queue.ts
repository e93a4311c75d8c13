// One sweep for a crowd. A call that needs a sweep either leads one for all who wait, or waits without loading the sweep.
// A leader takes the requests before it reads the rules, so each is served by a sweep that began after its own writes.

import { describePorts } from "../cni/ports.ts";
import { attempt, attemptAsync } from "../host/attempt.ts";
import { libc } from "../host/libc.ts";
import { shortId } from "../host/text.ts";
import type { Queue, SweepAnswer, SweepRequest } from "../store/queue.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { REMOVAL_MS } from "../sweep/budget.ts";
import type { Session } from "./session.ts";

const [PRIO_PROCESS, LEADER_NICE] = [0, -15];

/** The request of a call that speaks for no pod. */
export const WHOLE_NODE: SweepRequest = { reach: "all", forwards: [] };

/** `record` is the call's own, as it leaves it. */
export async function haveSwept(session: Session, request: SweepRequest, record?: AttachmentRecord): Promise<void> {
  const turn = await attemptAsync(() => awaitTurn(session, request));
  if (turn.ok && "answer" in turn.value) return void session.outcome.warnings.push(...turn.value.answer);

  // On a disk that takes no file there is no queue, and each call sweeps for itself.
  const lead = turn.ok && "release" in turn.value ? turn.value : undefined;
  // Others wait for the leader, which must not be starved by the pods that start beside it. If we may not, no matter.
  if (lead) attempt(() => libc("setpriority", PRIO_PROCESS, 0, LEADER_NICE));
  try {
    const { sweepForAll } = await import("./sweep.ts");
    await sweepForAll(session, request, record, lead?.queue);
  } finally {
    lead?.release();
  }
}

export const haveNodeSwept = (session: Session): Promise<void> => haveSwept(session, WHOLE_NODE);

type Turn = { answer: SweepAnswer } | { queue: Queue; release(): void };

async function awaitTurn({ store, programs, view }: Session, request: SweepRequest): Promise<Turn> {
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
      const release = programs.deadline() > REMOVAL_MS && queue.lead();
      if (release) return { queue, release };
    }
    return { answer: unserved(request, "time ran out while it waited for another call's sweep") };
  } finally {
    ticket.leave();
  }
}

/** What a call must say when no sweep has looked at its rules. */
export function unserved({ call, forwards }: SweepRequest, why: string): SweepAnswer {
  if (call?.verb !== "ADD" || forwards.length === 0)
    return [{ code: "rules-left", reason: `dead rules may remain: ${why}` }];
  return [{ code: "port-blocked", reason: `${describePorts(forwards)} of ${shortId(call.id)} may be blocked: ${why}` }];
}
