// Hands a call's unfinished sweep to the follow-up, a detached process that follow-up-process.ts implements. The
// watchdog ends a call without notice, so a call that is running late hands its request over in advance.

import { closeSync } from "node:fs";
import type { Environment } from "../cni/protocol.ts";
import { attempt, attemptAsync, type Result } from "../host/failure.ts";
import { inheritedVariables } from "../host/programs.ts";
import { raisePriority } from "../host/scheduling.ts";
import { printable } from "../host/text.ts";
import { type Timer, warningTimer } from "../host/watchdog.ts";
import type { SweepRequest, Ticket } from "../store/spool.ts";
import { type PluginEnv, unservedWarning } from "./env.ts";

export interface FollowUp {
  /** Names the sweep that the call may need. Only the first request counts. */
  register(request: SweepRequest): Promise<void>;
  /** Called as the call ends. Unless the call is done, the follow-up takes over its request. */
  close(isDone: boolean): Promise<void>;
}

export function openFollowUp(env: PluginEnv, variables: Environment): FollowUp {
  const { lateMs, deadlineMs, watchdogMs } = env.budget;
  let registered: SweepRequest | undefined;
  let timeoutWarning: Timer | undefined;
  let ticket: Promise<Result<Ticket>> | undefined;

  async function handOver(): Promise<void> {
    const request = registered;
    if (request && env.settings.mode === "enforce")
      ticket ??= attemptAsync(() => spoolAndStart(env, request, variables));
    await ticket;
  }

  return {
    async register(request) {
      if (registered) return;
      registered = request;
      // Prints a warning shortly before the watchdog ends the call. If no timer can be set, `serve` has reported that.
      attempt(() => {
        timeoutWarning = warningTimer(printable(unservedWarning(request, "time ran out").message));
        timeoutWarning(Math.max((deadlineMs + watchdogMs) / 2 - performance.now(), lateMs / 2));
      });
      if (performance.now() >= lateMs) await handOver();
      else setTimeout(handOver, lateMs - performance.now());
    },
    async close(isDone) {
      if (!isDone) await handOver();
      registered = undefined;
      const spooled = await ticket;
      if (spooled?.ok === false)
        env.failures.warn("no-follow-up", `cannot start a follow-up sweep: ${spooled.error.message}`);
      else if (isDone) spooled?.value.remove();
      timeoutWarning?.(Number.POSITIVE_INFINITY);
    },
  };
}

/** Adds the request to the spool, and starts the follow-up unless one is running. */
async function spoolAndStart(env: PluginEnv, request: SweepRequest, variables: Environment): Promise<Ticket> {
  const spool = await env.store.openSpool(env.spoolKey());
  // Add the request before trying the lock. A follow-up that is ending releases its lock and then reads the spool
  // again, so it cannot miss the request.
  const ticket = spool.add(request, { waits: false });
  const lock = spool.claimFollowUp();
  if (lock === undefined) return ticket;
  raisePriority();
  const { PATH, CNI_PATH, LEDGER_BUDGET_MS } = variables;
  // The runtime waits until the plugin's stdout and stderr are closed, so the child must inherit neither. It gets the
  // locked descriptor as its stdin.
  const child = process
    .getBuiltinModule("node:child_process")
    .spawn("/proc/self/exe", ["follow-up", JSON.stringify({ name: env.network, ...env.settings })], {
      argv0: "ledger",
      env: { PATH, CNI_PATH, LEDGER_BUDGET_MS, ...inheritedVariables() },
      cwd: "/",
      stdio: [lock, "ignore", "ignore"],
      detached: true,
    });
  closeSync(lock);
  await new Promise((resolve, reject) => child.on("spawn", resolve).on("error", reject));
  return ticket;
}
