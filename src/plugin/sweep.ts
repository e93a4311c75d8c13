// The part of a plugin call that most ADDs never load.

import { distinct } from "../host/collections.ts";
import type { Queue, SweepAnswer, SweepRequest, Waiter } from "../store/queue.ts";
import type { AttachmentRecord } from "../store/record.ts";
import type { Outcome } from "../sweep/outcome.ts";
import { policiesOf } from "../sweep/policy.ts";
import { type SweepOptions, sweepAndPrune } from "../sweep/sweep.ts";
import { withWriter } from "../sweep/writer.ts";
import { interferesWith } from "../verdict/calls/add.ts";
import type { Actor } from "../verdict/mode.ts";
import type { Owner } from "../verdict/owners.ts";
import { answersFrom } from "./answer.ts";
import type { PluginEnv } from "./env.ts";
import { WHOLE_NODE } from "./requests.ts";
import { tryTo } from "./session.ts";

/** Those whom one sweep serves. */
interface Served {
  /** This very call, with its record as it leaves it. */
  own?: { request: SweepRequest; record?: AttachmentRecord };
  /** Calls that have ended, and so speak for their pods no more. Any of the node's rules may be what they have left. */
  left?: SweepRequest[];
  /** Those that wait get their answers here. */
  queue?: Queue;
}

/** Returns what gives the answer to a request. */
export function sweepForAll(
  env: PluginEnv,
  outcome: Outcome,
  { own, left, queue }: Served,
): Promise<(request: SweepRequest) => SweepAnswer> {
  return withWriter(env, outcome, async (writer) => {
    const waiters = onePerContainer(own?.request, tryTo({ outcome }, "read the queue", () => queue?.waiters()) ?? []);
    const calls = () => [
      ...(own?.request.call ? [{ ...own.request.call, record: own.record }] : []),
      ...waiters.flatMap(({ request: { call }, isWaiting }) =>
        call && isWaiting() ? { ...call, isDelegated: true } : [],
      ),
    ];
    const requests = [
      ...[own ?? [], waiters].flat().map(({ request }) => request),
      ...(left ? [...left, WHOLE_NODE] : []),
    ];
    const swept = await sweepAndPrune(writer, env, { ...optionsFor(env, requests), calls }, outcome);

    const answerTo = answersFrom(swept, outcome);
    // What failed for want of our time is left to a call that has more.
    const isSpent = env.programs.deadline() <= env.budget.removalMs;
    for (const waiter of waiters) {
      const answer = answerTo(waiter.request);
      if (answer.length === 0 || !isSpent) waiter.answer(answer);
    }
    return answerTo;
  });
}

/** The judge hears one DEL for a container, so a call for its second interface waits for the next sweep. */
function onePerContainer(own: SweepRequest | undefined, waiters: Waiter[]): Waiter[] {
  const seen = new Set([own?.call?.id]);
  return waiters.filter(({ request: { call } }) => !call || (!seen.has(call.id) && seen.add(call.id)));
}

function optionsFor(env: PluginEnv, requests: SweepRequest[]): SweepOptions {
  const { collectAll } = env.settings;
  const reaches = new Set(requests.map(({ reach }) => reach));
  const ids = new Set(requests.flatMap(({ call }) => call?.id ?? []));
  const adds = requests.filter(({ reach, call }) => reach === "rivals" || call?.verb === "ADD");
  const isRival = interferesWith(
    adds.flatMap(({ forwards }) => forwards),
    adds.flatMap(({ call }) => call?.addresses ?? []),
  );
  const isUrgent = (owner: Owner) => ids.has(owner.id ?? "") || isRival(owner);
  const hasAdd = requests.some(({ call }) => call?.verb === "ADD");
  const needsOthers = reaches.has("rivals") || reaches.has("all");
  return {
    scope: {
      depth: !needsOthers ? "sharedChain" : collectAll ? "withMasquerade" : "hostports",
      fingerprints: distinct(requests.flatMap(({ fingerprint }) => fingerprint ?? [])),
    },
    only: reaches.has("all") ? undefined : isUrgent,
    isUrgent,
    isAutomatic: true,
    thorough: false,
    withLeases: collectAll && needsOthers,
    policyOf: policiesOf(env, actorOf(env, hasAdd)),
  };
}

const actorOf = ({ network, settings: { mode } }: PluginEnv, isPresentEntry: boolean): Actor => ({
  call: { network, mode, isPresentEntry },
});

/** For a call whose entry may have been replayed, and for the follow-up. */
export const isReporting = (env: PluginEnv): boolean =>
  policiesOf(env, actorOf(env, false))(env.network).mode === "report";
