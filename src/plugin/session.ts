import type { Call } from "../cni/call.ts";
import type { Environment } from "../cni/environment.ts";
import { CniError } from "../cni/errors.ts";
import type { Settings } from "../config/settings.ts";
import { attempt, messageOf } from "../host/attempt.ts";
import { deadlineIn } from "../host/clock.ts";
import { programsOn, STANDARD_PATH, splitPath } from "../host/programs.ts";
import type { Stdio } from "../host/stdio.ts";
import { printable } from "../host/text.ts";
import { openJournal } from "../store/journal.ts";
import { emptyOutcome, type Outcome, recordTrouble } from "../sweep/outcome.ts";
import type { Surroundings } from "../sweep/real-node.ts";

/** From the start of the process. With the second that a lock may cost after it, that keeps the promised 5 s. */
const BUDGET_MS = 3800;

/** One well-formed call. From here on, nothing but a `CniError` makes it fail. */
export interface Session extends Surroundings {
  call: Call;
  outcome: Outcome;
  /** Runs a step whose failure must not keep the later ones from running. */
  tryTo<Value>(what: string, step: () => Value): Value | undefined;
  serve(handler: (session: Session) => Promise<unknown>): Promise<void>;
}

export function openSession(call: Call, settings: Settings, env: Environment, stdio: Stdio): Session {
  const path = splitPath(env.PATH);
  const outcome = emptyOutcome();
  const session: Session = {
    caller: "plugin",
    call,
    settings,
    outcome,
    // portmap was given this same PATH, so it leads to the iptables that portmap used.
    programs: programsOn(path.length > 0 ? path : STANDARD_PATH, deadlineIn(BUDGET_MS - performance.now())),
    journal: openJournal(settings.dataDir, call.verb, stdio.err),
    tryTo(what, step) {
      const done = attempt(step);
      if (!done.ok) outcome.problems.push(`cannot ${what}: ${done.why}`);
      return done.ok ? done.value : undefined;
    },
    async serve(handler) {
      // A library's stray callback can throw where no `try` reaches.
      const stray = new Promise<never>((_, reject) => process.on("uncaughtException", reject));
      try {
        await Promise.race([handler(session), stray]);
      } catch (error) {
        if (error instanceof CniError) throw error;
        outcome.problems.push(`${call.verb} was cut short: ${messageOf(error)}`);
      } finally {
        for (const line of recordTrouble(session, outcome)) stdio.err(`ledger: ${printable(line)}\n`);
      }
    },
  };
  return session;
}
