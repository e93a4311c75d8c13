import type { Call } from "../cni/call.ts";
import { type Environment, failsTheCall } from "../cni/protocol.ts";
import type { Settings } from "../cni/settings.ts";
import { deadlineIn } from "../host/clock.ts";
import { asFailure, attempt, messageOf } from "../host/failure.ts";
import type { Stdio } from "../host/stdio.ts";
import { printable } from "../host/text.ts";
import { exitTimer } from "../host/watchdog.ts";
import { openJournal } from "../store/journal.ts";
import { journalFailures } from "../sweep/results.ts";
import { budgetIn, needsRetry, openPluginEnv, type PluginEnv } from "./env.ts";
import { type FollowUp, openFollowUp } from "./follow-up.ts";

/** A call that was parsed successfully. From here on it fails only on a failure that has a CNI error code. */
export interface Session extends PluginEnv {
  call: Call;
  followUp: FollowUp;
  secondsSinceStart(): number;
}

export function openSession(call: Call, settings: Settings, variables: Environment, stdio: Stdio): Session {
  const { budget, complaint } = budgetIn(variables);
  const env = openPluginEnv(
    { network: call.network, settings, variables, budget },
    openJournal(settings.dataDir, call.verb, stdio.err),
    deadlineIn(budget.deadlineMs - performance.now()),
  );
  if (complaint) env.failures.warn("bad-setting", complaint);
  return { ...env, call, followUp: openFollowUp(env, variables), secondsSinceStart: () => performance.now() / 1000 };
}

/** Runs a verb so that no failure or delay in `ledger` can fail or stall the pod. */
export async function serve(session: Session, verb: (session: Session) => Promise<void>, stdio: Stdio): Promise<void> {
  const { call, failures, budget, followUp } = session;
  // The watchdog allows at least `lateMs` from now, so that a process that started slowly can still start the
  // follow-up.
  const armed = attempt(() => exitTimer()(Math.max(budget.watchdogMs - performance.now(), budget.lateMs)));
  if (!armed.ok) failures.warn("no-watchdog", `cannot set the watchdog: ${armed.error.message}`);
  // A library's callback can throw where no `try` reaches.
  const uncaught = new Promise<never>((_, reject) => process.on("uncaughtException", reject));
  try {
    await Promise.race([verb(session), uncaught]);
  } catch (error) {
    if (failsTheCall(asFailure(error))) throw error;
    failures.problem("cut-short", `${call.verb} was cut short: ${messageOf(error)}`, { retry: true });
  } finally {
    const isDone = ![...failures.problems, ...failures.warnings].some(needsRetry);
    await followUp.close(isDone);
    for (const { message } of journalFailures(session)) stdio.err(`ledger: ${printable(message)}\n`);
  }
}
