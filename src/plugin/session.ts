import type { Call } from "../cni/call.ts";
import type { Environment } from "../cni/environment.ts";
import { CniError } from "../cni/errors.ts";
import { readConfDir } from "../config/chains.ts";
import { detectPlatform } from "../config/platforms.ts";
import type { Settings } from "../config/settings.ts";
import { attempt, messageOf } from "../host/attempt.ts";
import { deadlineIn } from "../host/clock.ts";
import { shortHash } from "../host/hash.ts";
import { programsOn, STANDARD_PATH, splitPath } from "../host/programs.ts";
import type { Stdio } from "../host/stdio.ts";
import { printable } from "../host/text.ts";
import { exitAfter } from "../host/watchdog.ts";
import { inodeOf } from "../netns/identity.ts";
import { openJournal } from "../store/journal.ts";
import { openStore } from "../store/store.ts";
import { openDataplane } from "../sweep/dataplane.ts";
import type { Env } from "../sweep/env.ts";
import { emptyOutcome, type Outcome, recordTrouble } from "../sweep/outcome.ts";

// Both count from the start of the process.
/** When a call stops waiting, and says what it has left undone. */
const BUDGET_MS = 4400;
/** When it ends even in a system call that hangs, which keeps the promised 5 s. */
const LAST_MOMENT_MS = 4700;

/** One well-formed call. From here on, nothing but a `CniError` makes it fail. */
export interface Session extends Env {
  call: Call;
  outcome: Outcome;
  /** A hash of all that a sweep of ours depends on. Calls that agree in it can sweep for one another. */
  view(): string;
}

export function openSession(call: Call, settings: Settings, variables: Environment, stdio: Stdio): Session {
  const path = splitPath(variables.PATH);
  const store = openStore(settings.dataDir, openJournal(settings.dataDir, call.verb, stdio.err));
  // portmap was given this same PATH, so it leads to the iptables that portmap used.
  const programs = programsOn(path.length > 0 ? path : STANDARD_PATH, deadlineIn(BUDGET_MS - performance.now()));
  const cni = () => {
    const confDir = store.installation.read("current")?.confDir ?? detectPlatform().confDir;
    return { confDir, ...readConfDir(confDir), binDirs: splitPath(call.cniPath) };
  };
  const base = { caller: "plugin", settings, store, programs, cni } as const;
  const view = () => {
    const namespaces = (["net", "mnt", "pid"] as const).map((kind) => inodeOf("self", kind));
    return shortHash(JSON.stringify([settings, call.network, programs.path, namespaces]), 16);
  };
  return { ...base, dataplane: openDataplane(base), view, call, outcome: emptyOutcome() };
}

/** Runs a step whose failure must not keep the later ones from running. */
export function tryTo<Value>({ outcome }: Session, what: string, step: () => Value): Value | undefined {
  const done = attempt(step);
  if (!done.ok) outcome.problems.push({ code: "store-failed", reason: `cannot ${what}: ${done.why}` });
  return done.ok ? done.value : undefined;
}

export async function serve(
  session: Session,
  handler: (session: Session) => Promise<unknown>,
  stdio: Stdio,
): Promise<void> {
  const { call, store, outcome } = session;
  const armed = attempt(() => exitAfter(LAST_MOMENT_MS - performance.now()));
  if (!armed.ok) outcome.warnings.push({ code: "no-watchdog", reason: `cannot set the watchdog: ${armed.why}` });
  // A library's stray callback can throw where no `try` reaches.
  const stray = new Promise<never>((_, reject) => process.on("uncaughtException", reject));
  try {
    await Promise.race([handler(session), stray]);
  } catch (error) {
    if (error instanceof CniError) throw error;
    outcome.problems.push({ code: "cut-short", reason: `${call.verb} was cut short: ${messageOf(error)}` });
  } finally {
    for (const { reason } of recordTrouble(store, outcome)) stdio.err(`ledger: ${printable(reason)}\n`);
  }
}
