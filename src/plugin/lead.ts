// The leader's side of the spool: one sweep for several calls. Most ADDs never load this file.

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
  /** The leader's own request, with its record in its final state. The follow-up has none. */
  own?: { request: SweepRequest; record?: AttachmentRecord };
  /** The requests of calls that have ended. Those calls are no longer evidence, so the whole node is swept for them. */
  abandoned?: SweepRequest[];
  /** The spool whose waiting calls are served too. */
  spool?: Spool;
}

/** Sweeps and answers the waiting calls. Returns a function that gives the warnings for any of the requests. */
export const leadSweep = (
  env: PluginEnv,
  { own, abandoned, spool }: Requests,
): Promise<(request: SweepRequest) => Failure[]> =>
  underLock(env, async (locked) => {
    const waiters = waitersIn(env, spool, own?.request);
    // A waiting call is evidence only while it still waits, so the sweep asks again at each survey.
    const calls = () => [
      ...(own?.request.call ? [{ ...own.request.call, record: own.record }] : []),
      ...waiters.flatMap(({ request: { call }, isCallAlive }) =>
        call && isCallAlive() ? { ...call, isDelegated: true } : [],
      ),
    ];
    const requests = [
      ...(own ? [own.request] : []),
      ...waiters.map(({ request }) => request),
      ...(abandoned ? [...abandoned, WHOLE_NODE] : []),
    ];
    const swept = await sweepAndPrune(locked, { ...optionsFor(env, requests), calls });
    env.failures.problems.push(...failuresIn(swept.results));

    const answerTo = answersFrom(swept);
    // A leader that is out of time sends only empty answers. The other calls keep waiting, and one of them leads next.
    const isOutOfTime = env.programs.deadline() <= env.budget.removalMs;
    for (const waiter of waiters) {
      const answer = answerTo(waiter.request);
      if (answer.length === 0 || !isOutOfTime) waiter.answer(answer);
    }
    return answerTo;
  });

/** Whether the network is in report mode now. The call's own entry may be an old copy that the runtime replayed. */
export const isReporting = (env: PluginEnv): boolean =>
  policiesOf(env, actorOf(env, false))(env.network).mode === "report";

/** The judge takes one DEL for each container, so a second call for the same container waits for the next sweep. */
function waitersIn(env: PluginEnv, spool?: Spool, own?: SweepRequest): SpooledRequest[] {
  const isWaiting = ({ waits, isAnswered }: SpooledRequest) => waits && !isAnswered;
  const waiters = tryTo(env, "read the spool", () => spool?.requests().filter(isWaiting)) ?? [];
  const seen = new Set([own?.call?.id]);
  return waiters.filter(({ request: { call } }) => !call || (!seen.has(call.id) && seen.add(call.id)));
}

/** The narrowest sweep that serves all of the requests. */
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
  const depthForOthers = collectAll ? "withMasquerade" : "hostports";
  return {
    scope: {
      depth: needsOthers ? depthForOthers : "sharedChain",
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
