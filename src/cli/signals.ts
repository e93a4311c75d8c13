import { EXIT } from "./exit.ts";

/** Work that is cut off after this leaves its pending removals to the next sweep, and its edits to the next install. */
const SHUTDOWN_MS = 3000;

/** For a command that runs until it is told to stop. */
export function untilSignalled(run: (stopped: AbortSignal) => Promise<number>): Promise<number> {
  const stop = new AbortController();
  const cutOff = new Promise<number>((resolve) => {
    for (const signal of ["SIGTERM", "SIGINT"]) {
      process.on(signal, () => {
        stop.abort();
        setTimeout(() => resolve(EXIT.ok), SHUTDOWN_MS);
      });
    }
  });
  return Promise.race([run(stop.signal), cutOff]);
}
