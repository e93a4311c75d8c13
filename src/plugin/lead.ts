// The leader's side of the spool: one sweep for several calls. Most ADDs never load it.

import { distinct } from "../host/collections.ts";
import type { Failure } from "../host/failure.ts";
import type { AttachmentRecord } from "../store/record.ts";
import type { Spool, SpooledRequest, SweepRequest } from "../store/spool.ts";
import { underLock } from "../sweep/apply.ts";
import { policiesOf } from "../sweep/policy.ts";
import { failuresIn } from "../sweep/results.ts";
import { type SweepOptions, sweepAndPrune } from "../sweep/sweep.ts";
import { interferesWith } from "../verdict/calls.ts";
import type { Actor } from "../verdict/mode.ts";
import type { Owner } from "../verdict/owners.ts";
import { answersFrom } from "./answers.ts";
import { type PluginEnv, tryTo, WHOLE_NODE } from "./env.ts";

/** The requests that one sweep serves. */
interface Requests {
  /** The leader's own, with its record as it leaves it. The follow-up has none. */
  own?: { request: SweepRequest; record?: AttachmentRecord };
  /** Those of calls that have ended, and so are no evidence about their pods any more. They need a whole sweep. */
  left?: SweepRequest[];
  /** Where the waiting calls are, and get their answers. */
  spool?: Spool;
}

/** Returns the function that gives the answer to a request. */
export const leadSweep = (
  env: PluginEnv,
  { own, left, spool }: Requests,
): Promise<(request: SweepRequest) => Failure[]> =>
  underLock(env, async (locked) => {
    const waiters = waitersIn(env, spool, own?.request);
    const calls = () => [
      ...(own?.request.call ? [{ ...own.request.call, record: own.record }] : []),
      ...waiters.flatMap(({ request: { call }, isCallAlive }) =>
        call && isCallAlive() ? { ...call, isDelegated: true } : [],
      ),
    ];
    const requests = [
      ...[own ?? [], waiters].flat().map(({ request }) => request),
      ...(left ? [...left, WHOLE_NODE] : []),
    ];
    const swept = await sweepAndPrune(locked, { ...optionsFor(env, requests), calls });
    env.failures.problems.push(...failuresIn(swept.results));

    const answerTo = answersFrom(swept);
    // What failed because the leader's time ran out is left to a call that has more.
    const isOutOfTime = env.programs.deadline() <= env.budget.removalMs;
    for (const waiter of waiters) {
      const answer = answerTo(waiter.request);
      if (answer.length === 0 || !isOutOfTime) waiter.answer(answer);
    }
    return answerTo;
  });

/** The judge takes one DEL for each container, so a call for a container's second interface waits for the next sweep. */
function waitersIn(env: PluginEnv, spool?: Spool, own?: SweepRequest): SpooledRequest[] {
  const isWaiting = ({ wantsAnswer, isCallAlive }: SpooledRequest) => wantsAnswer && isCallAlive();
  const waiters = tryTo(env, "read the queue", () => spool?.requests().filter(isWaiting)) ?? [];
  const seen = new Set([own?.call?.id]);
  return waiters.filter(({ request: { call } }) => !call || (!seen.has(call.id) && seen.add(call.id)));
}

function optionsFor(env: PluginEnv, requests: SweepRequest[]): SweepOptions {
  const { collectAll } = env.settings;
  const wanted = new Set(requests.map(({ owners }) => owners));
  const ids = new Set(requests.flatMap(({ call }) => call?.id ?? []));
  const adds = requests.filter(({ owners, call }) => owners === "rivals" || call?.verb === "ADD");
  const isRival = interferesWith(
    adds.flatMap(({ forwards }) => forwards),
    adds.flatMap(({ call }) => call?.addresses ?? []),
  );
  const isUrgent = (owner: Owner) => ids.has(owner.id ?? "") || isRival(owner);
  const hasAdd = requests.some(({ call }) => call?.verb === "ADD");
  const needsOthers = wanted.has("rivals") || wanted.has("all");
  return {
    scope: {
      depth: !needsOthers ? "sharedChain" : collectAll ? "withMasquerade" : "hostports",
      fingerprints: distinct(requests.flatMap(({ fingerprint }) => fingerprint ?? [])),
    },
    only: wanted.has("all") ? undefined : isUrgent,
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
