// A call's side of the follow-up. The watchdog ends a call without notice, so one that runs late hands over in advance.

import type { Environment } from "../cni/environment.ts";
import { attempt, attemptAsync } from "../host/failure.ts";
import { printable } from "../host/text.ts";
import { type Timer, warningTimer } from "../host/watchdog.ts";
import type { SweepRequest } from "../store/queue.ts";
import type { Outcome } from "../sweep/outcome.ts";
import type { PluginEnv } from "./env.ts";
import { unserved } from "./requests.ts";

export interface Handover {
  /** From here on the call may owe this sweep, and says so if the watchdog is about to end it. */
  owe(request: SweepRequest): Promise<void>;
  /** The call is about to end. Unless it is done, the follow-up takes over. */
  settle(isDone: boolean): Promise<void>;
}

export function openHandover(env: PluginEnv, variables: Environment, outcome: Outcome): Handover {
  const { lateMs, deadlineMs, watchdogMs } = env.budget;
  let owed: SweepRequest | undefined;
  let lastWords: Timer | undefined;
  /** Gives what takes the request back. */
  let handedOver: Promise<(() => void) | undefined> | undefined;

  async function start(request: SweepRequest) {
    const started = await attemptAsync(async () =>
      (await import("./follow-up/start.ts")).startFollowUp(env, request, variables),
    );
    if (started.ok) return started.value;
    outcome.warnings.push({ code: "no-follow-up", reason: `cannot start a follow-up sweep: ${started.error.message}` });
    return undefined;
  }

  async function handOver(): Promise<void> {
    if (owed && env.settings.mode === "enforce") handedOver ??= start(owed);
    await handedOver;
  }

  return {
    async owe(request) {
      if (owed) return;
      owed = request;
      // Where no timer can be set, the watchdog has said so.
      attempt(() => {
        lastWords = warningTimer(printable(unserved(request, "time ran out").reason));
        lastWords(Math.max((deadlineMs + watchdogMs) / 2 - performance.now(), lateMs / 2));
      });
      if (performance.now() >= lateMs) await handOver();
      else setTimeout(handOver, lateMs - performance.now());
    },
    async settle(isDone) {
      if (!isDone) await handOver();
      owed = undefined;
      const takeBack = await handedOver;
      if (isDone && takeBack) attempt(takeBack);
      lastWords?.(Number.POSITIVE_INFINITY);
    },
  };
}
