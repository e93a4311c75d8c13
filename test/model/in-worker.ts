import { join } from "node:path";
import { run, succeed } from "../support/processes.ts";

/** The result of one of worker.ts's jobs. */
export const inWorker = async (...job) =>
  JSON.parse(await succeed(run([process.execPath, join(import.meta.dirname, "worker.ts"), JSON.stringify(job)])));
