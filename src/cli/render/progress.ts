// Shows on a terminal that a slow command is still at work.

import { basename } from "node:path";
import type { Stdio } from "../../host/stdio.ts";
import { printable } from "../../host/text.ts";

const QUIET_MS = 1000;
const REFRESH_MS = 250;
const ERASE_LINE = "\r\u001b[K";

/** The returned `Stdio` takes the progress line away before it prints anything. A log or a pipe gets no progress. */
export function withProgress(stdio: Stdio): Stdio {
  const width = stdio.columns("stderr");
  if (!width || process.env.TERM === "dumb") return stdio;
  const started = performance.now();
  let activity = "reading the node";
  let isShown = false;
  const timer = setInterval(() => {
    const elapsed = performance.now() - started;
    if (elapsed < QUIET_MS) return;
    stdio.err(ERASE_LINE + `ledger: ${activity}, ${Math.floor(elapsed / 1000)} s so far`.slice(0, width - 1));
    isShown = true;
  }, REFRESH_MS);
  timer.unref();
  function erase(): void {
    if (isShown) stdio.err(ERASE_LINE);
    isShown = false;
  }
  process.on("exit", erase);
  const afterErasing = (write: Stdio["out"]) => (text: string) => {
    erase();
    write(text);
  };
  return {
    ...stdio,
    out: afterErasing(stdio.out),
    err: afterErasing(stdio.err),
    onRun(program) {
      activity = `running ${printable(basename(program))}`;
    },
  };
}
