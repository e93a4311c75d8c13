import type { Call } from "../cni/call.ts";
import type { Environment } from "../cni/environment.ts";
import { failsTheCall } from "../cni/errors.ts";
import type { Settings } from "../config/settings.ts";
import { deadlineIn } from "../host/clock.ts";
import { asFailure, attempt, messageOf, okValue } from "../host/failure.ts";
import type { Stdio } from "../host/stdio.ts";
import { printable } from "../host/text.ts";
import { exitTimer } from "../host/watchdog.ts";
import { openJournal } from "../store/journal.ts";
import { emptyOutcome, hasWorkLeft, type Outcome, recordTrouble } from "../sweep/outcome.ts";
import { budgetIn, openPluginEnv, type PluginEnv } from "./env.ts";
import { type Handover, openHandover } from "./handover.ts";

/** One well-formed call. From here on, nothing but a `CniError` makes it fail. */
export interface Session extends PluginEnv {
  call: Call;
  outcome: Outcome;
  handover: Handover;
}

export function openSession(call: Call, settings: Settings, variables: Environment, stdio: Stdio): Session {
  const { budget, complaint } = budgetIn(variables);
  const outcome = emptyOutcome();
  if (complaint) outcome.warnings.push({ code: "bad-setting", reason: complaint });
  const env = openPluginEnv(
    { network: call.network, settings, variables, budget },
    openJournal(settings.dataDir, call.verb, stdio.err),
    deadlineIn(budget.deadlineMs - performance.now()),
  );
  return { ...env, call, outcome, handover: openHandover(env, variables, outcome) };
}

/** Runs a step whose failure must not keep the later ones from running. */
export function tryTo<Value>(
  { outcome }: Pick<Session, "outcome">,
  what: string,
  step: () => Value,
): Value | undefined {
  const done = attempt(step);
  if (!done.ok) outcome.problems.push({ code: "store-failed", reason: `cannot ${what}: ${done.error.message}` });
  return okValue(done);
}

export async function serve(
  session: Session,
  handler: (session: Session) => Promise<unknown>,
  stdio: Stdio,
): Promise<void> {
  const { call, store, outcome, budget, handover } = session;
  // A process that has waited that long for a CPU still needs the time to hand over.
  const armed = attempt(() => exitTimer()(Math.max(budget.watchdogMs - performance.now(), budget.lateMs)));
  if (!armed.ok)
    outcome.warnings.push({ code: "no-watchdog", reason: `cannot set the watchdog: ${armed.error.message}` });
  // A library's stray callback can throw where no `try` reaches.
  const stray = new Promise<never>((_, reject) => process.on("uncaughtException", reject));
  try {
    await Promise.race([handler(session), stray]);
  } catch (error) {
    if (failsTheCall(asFailure(error))) throw error;
    outcome.problems.push({
      code: "cut-short",
      reason: `${call.verb} was cut short: ${messageOf(error)}`,
      mayMend: true,
    });
  } finally {
    await handover.settle(!hasWorkLeft(outcome));
    for (const { reason } of recordTrouble(store, outcome)) stdio.err(`ledger: ${printable(reason)}\n`);
  }
}
