// The part of a plugin call that most ADDs never load.

import { attempt } from "../host/attempt.ts";
import { distinct, once } from "../host/collections.ts";
import type { Queue, SweepRequest, Waiter } from "../store/queue.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { goodRecords } from "../store/record.ts";
import { REMOVAL_MS } from "../sweep/budget.ts";
import { withDoor } from "../sweep/door.ts";
import { networkPolicies, type Policy } from "../sweep/policy.ts";
import { type SweepOptions, sweep, sweepAndKeepBooks } from "../sweep/sweep.ts";
import { interferesWith } from "../verdict/calls/add.ts";
import type { CurrentCall } from "../verdict/evidence.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { Owner } from "../verdict/owners.ts";
import { answersFrom } from "./answer.ts";
import { WHOLE_NODE } from "./queue.ts";
import type { Session } from "./session.ts";
import { tryTo } from "./session.ts";

/** Sweeps for this call, and for all that wait in `queue`. */
export function sweepForAll(
  session: Session,
  own: SweepRequest,
  record?: AttachmentRecord,
  queue?: Queue,
): Promise<void> {
  const { outcome, programs } = session;
  return withDoor(session, outcome, async (door) => {
    const waiters = onePerContainer(own, tryTo(session, "read the queue", () => queue?.waiters()) ?? []);
    const calls = () => [
      ...(own.call ? [{ ...own.call, record }] : []),
      ...waiters.flatMap(({ request: { call }, isWaiting }) =>
        call && isWaiting() ? { ...call, isDelegated: true } : [],
      ),
    ];
    const options = optionsFor(session, [own, ...waiters.map(({ request }) => request)]);
    const swept = await sweepAndKeepBooks(door, session, { ...options, calls }, outcome);

    const answerTo = answersFrom(swept, outcome);
    // What a DEL has left is among its problems already.
    if (own.call?.verb === "ADD") outcome.warnings.push(...answerTo(own));
    // What failed for want of our time is left to a call that has more.
    const isSpent = programs.deadline() <= REMOVAL_MS;
    for (const waiter of waiters) {
      const answer = answerTo(waiter.request);
      if (answer.length === 0 || !isSpent) waiter.answer(answer);
    }
  });
}

/** CHECK needs the survey itself, so it shares no sweep. */
export const sweepAlone = (session: Session, call: CurrentCall): Promise<Survey> =>
  sweep(session, { ...optionsFor(session, [WHOLE_NODE]), calls: () => [call] }, session.outcome);

/** The judge hears one DEL for a container, so a call for its second interface waits for the next sweep. */
function onePerContainer(own: SweepRequest, waiters: Waiter[]): Waiter[] {
  const seen = new Set([own.call?.id]);
  return waiters.filter(({ request: { call } }) => !call || (!seen.has(call.id) && seen.add(call.id)));
}

function optionsFor(session: Session, requests: SweepRequest[]): SweepOptions {
  const { collectAll } = session.settings;
  const reaches = new Set(requests.map(({ reach }) => reach));
  const ids = new Set(requests.flatMap(({ call }) => call?.id ?? []));
  const adds = requests.filter(({ reach }) => reach === "rivals");
  const isRival = interferesWith(
    adds.flatMap(({ forwards }) => forwards),
    adds.flatMap(({ call }) => call?.addresses ?? []),
  );
  const isUrgent = (owner: Owner) => ids.has(owner.id ?? "") || isRival(owner);
  const needsOthers = reaches.has("rivals") || reaches.has("all");
  return {
    scope: {
      depth: !needsOthers ? "peek" : collectAll ? "entries" : "jumps",
      fingerprints: distinct(requests.flatMap(({ fingerprint }) => fingerprint ?? [])),
    },
    only: reaches.has("all") ? undefined : isUrgent,
    isUrgent,
    isAutomatic: true,
    thorough: false,
    withLeases: collectAll && needsOthers,
    policyOf: policiesOf(session),
  };
}

/** Other networks' conflists are read only when something of theirs is about to go. */
function policiesOf({ call, settings, store, cni }: Session): (network?: string) => Policy {
  const ofOthers = once(() =>
    attempt(() =>
      networkPolicies(
        cni().chains,
        goodRecords(store.readRecords()).filter(({ network }) => network !== call.network),
      ),
    ),
  );
  return (network) => {
    if (settings.mode === "report" || network === call.network) return settings;
    const policies = ofOthers();
    return policies.ok ? policies.value(network) : { mode: "report", collectAll: false };
  };
}
