// Signals that our parent ignores stay ignored across exec. Both of these get a listener that does nothing:
// - With SIGCHLD ignored, the kernel discards the exit status of every program that we run.
// - proper-lockfile listens for SIGHUP, and ends the process unless another listener exists. That would undo `nohup`.

import { readFileSync, readlinkSync } from "node:fs";
import { attempt } from "./failure.ts";

const NUMBERS = { SIGHUP: 1, SIGCHLD: 17 };

export function handleIgnoredSignals(): void {
  const status = attempt(() => readFileSync("/proc/self/status", "latin1"));
  // SigIgn:	0000000000010001
  const mask = Number.parseInt((status.ok && /^SigIgn:\s*\w*(\w{8})$/m.exec(status.value)?.[1]) || "0", 16);
  for (const [name, number] of Object.entries(NUMBERS))
    if (mask & (1 << (number - 1)) || (name === "SIGHUP" && mayBeNodeUnderNohup())) process.on(name, () => undefined);
}

/** Node resets ignored signals before any of our code runs. But `nohup` also leaves no standard stream on a terminal. */
const mayBeNodeUnderNohup = () => !process.versions.bun && ![0, 1, 2].some(isTerminal);

/** `node:tty` would load the stream library. */
function isTerminal(descriptor: number): boolean {
  const path = attempt(() => readlinkSync(`/proc/self/fd/${descriptor}`));
  return path.ok && /^\/dev\/(pts\/|tty|console)/.test(path.value);
}
