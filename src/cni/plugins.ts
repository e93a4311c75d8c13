// Finds plugin binaries, and checks that an installed `ledger` binary works.

import { statSync } from "node:fs";
import { dirname, join } from "node:path";
import * as z from "zod/mini";
import { type FailureCode, hasCode, messageOf, tolerate } from "../host/failure.ts";
import { ABSENT, statesUnder } from "../host/files.ts";
import { libcFilesIn } from "../host/own-binary.ts";
import { exitFailure, outputOf, type Programs } from "../host/programs.ts";
import { decode } from "../host/schema.ts";

/** Finds a plugin as libcni does: the first regular file of that name in `CNI_PATH`. */
export const findPlugin = (searchPath: string[], type: string): string | undefined =>
  searchPath.map((dir) => join(dir, type)).find((path) => tolerate(ABSENT, () => statSync(path))?.isFile());

const versions = z.lazy(() => z.object({ supportedVersions: z.array(z.string()) }));
/** The exit status of the first release for `--verify`, which it does not know. */
const BAD_USAGE = 2;

const UNFIT_HARDWARE = "without SSE4.2 or with 64 KiB pages, install ledger-pkg";

/** Hashing a binary takes a while, so `watch` checks it once for each state of its files. */
const verified = new Map<string, string>();

/** A working binary answers within this time, even from a slow disk with a cold cache. */
const HANG_MS = 60_000;

/** These errors mean that this process cannot start any program, so they say nothing about the binary. */
const OUT_OF_RESOURCES: FailureCode[] = ["EAGAIN", "ENOMEM", "EMFILE", "ENFILE"];

/**
 * Why the `ledger` binary at this path could fail a pod or not do its work. Undefined if it works. Throws if it could
 * not be tested.
 */
export async function ledgerFault(programs: Programs, path: string): Promise<string | undefined> {
  const hasTime = programs.deadline() >= HANG_MS;
  try {
    await verify(programs, path);
    return undefined;
  } catch (error) {
    if (hasCode(error, "out-of-time") ? !hasTime : hasCode(error, ...OUT_OF_RESOURCES)) throw error;
    return messageOf(error).replace(/ended by SIG(ILL|ABRT)$/, `$&; ${UNFIT_HARDWARE}`);
  }
}

/** A binary that is cut short or damaged can still answer VERSION. */
async function verify(programs: Programs, path: string): Promise<void> {
  if (!programs.find(path)) throw new Error("it may not be executed");
  const state = JSON.stringify([path, ...libcFilesIn(dirname(path))].flatMap((file) => statesUnder(file)));
  if (verified.get(path) === state) return;
  decode(versions, await outputOf(programs, path, [], { env: { CNI_COMMAND: "VERSION" } }));
  const exit = await programs.run(path, ["--verify"]);
  if (exit.status !== 0 && exit.status !== BAD_USAGE) throw exitFailure(path, exit);
  verified.set(path, state);
}
