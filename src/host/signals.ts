// A signal that our parent ignores stays ignored across exec. If one of these two is ignored, it gets a listener that
// does nothing:
// - With SIGCHLD ignored, the kernel discards the exit status of every program that we run.
// - proper-lockfile listens for SIGHUP, and ends the process unless another listener exists. That would undo `nohup`.

import { readFileSync, readlinkSync } from "node:fs";
import { attempt, okValue } from "./failure.ts";

const SIGNAL_NUMBERS = { SIGHUP: 1, SIGCHLD: 17 };

export function handleIgnoredSignals(): void {
  const status = okValue(attempt(() => readFileSync("/proc/self/status", "latin1"))) ?? "";
  // SigIgn:	0000000000010001
  const ignoredMask = Number.parseInt(/^SigIgn:\s*\w*(\w{8})$/m.exec(status)?.[1] ?? "0", 16);
  for (const [name, number] of Object.entries(SIGNAL_NUMBERS)) {
    const isIgnored = (ignoredMask & (1 << (number - 1))) !== 0;
    if (isIgnored || (name === "SIGHUP" && mayBeNodeUnderNohup())) process.on(name, () => undefined);
  }
}

/**
 * Node resets ignored signals before our code runs, so the mask does not show `nohup`. Its other effect does: no
 * standard stream is on a terminal.
 */
const mayBeNodeUnderNohup = () => !process.versions.bun && ![0, 1, 2].some(isTerminal);

/** Avoids `node:tty`, which would load the stream library. */
function isTerminal(descriptor: number): boolean {
  const path = attempt(() => readlinkSync(`/proc/self/fd/${descriptor}`));
  return path.ok && /^\/dev\/(pts\/|tty|console)/.test(path.value);
}
