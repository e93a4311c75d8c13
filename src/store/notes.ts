// Small facts that one process leaves for the next. Each is a file of its own, replaced whole.

import { readFileSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod/mini";
import { decode } from "../cni/schema.ts";
import { attempt } from "../host/attempt.ts";
import { isFromElsewhere, readVantage, secondsSince } from "../host/clock.ts";
import { filesIn, removeIfPresent, replaceFile } from "../host/files.ts";
import { jsonLine } from "../host/text.ts";
import { FORMAT_VERSION, removal, vantage } from "./formats.ts";

export interface Notes<Note> {
  keys(dataDir: string): string[];
  /** Undefined if absent, damaged or of a newer format: every note has a safe meaning for "none". */
  read(dataDir: string, key: string): Note | undefined;
  write(dataDir: string, key: string, note: Note): void;
  remove(dataDir: string, key: string): void;
}

function notes<Schema extends z.ZodMiniObject>(dir: string, schema: () => Schema): Notes<z.output<Schema>> {
  const stored = z.lazy(() => z.intersection(z.object({ version: z.literal(FORMAT_VERSION) }), schema()));
  const pathOf = (dataDir: string, key: string) => join(dataDir, dir, `${key}.json`);
  return {
    keys: (dataDir) =>
      filesIn(join(dataDir, dir))
        .filter((name) => name.endsWith(".json"))
        .map((name) => name.slice(0, -".json".length)),
    read(dataDir, key) {
      const note = attempt(() => decode(stored, readFileSync(pathOf(dataDir, key), "utf8")));
      return note.ok ? note.value : undefined;
    },
    write: (dataDir, key, note) => replaceFile(pathOf(dataDir, key), jsonLine({ version: FORMAT_VERSION, ...note })),
    remove: (dataDir, key) => removeIfPresent(pathOf(dataDir, key)),
  };
}

/** Removals that have not had their second look, by batch. */
export const pendingRemovals = notes("pending", () => z.object({ ...vantage(), removals: z.array(removal()) }));

/** Owners that `ledger undo` keeps sweeps off, by ID key. The file's existence is the hold. */
export const holds = notes("holds", () => z.object({ ...vantage(), id: z.string() }));

/** Runtime sockets that lately ran into the deadline. */
export const hungSockets = notes("hung", () => z.object({ ...vantage(), socket: z.string() }));

/** When a sweep last ended well: `any` one, a `node`-wide one, and one that listed the `whole` table. */
export const sweepStamps = notes("sweeps", () => z.object({ ...vantage(), time: z.string(), seconds: z.number() }));

export function secondsSinceSweep(dataDir: string, kind: "any" | "whole"): number {
  const [stamp, now] = [sweepStamps.read(dataDir, kind), readVantage()];
  return stamp && !isFromElsewhere(stamp, now) ? secondsSince(stamp, now) : Number.POSITIVE_INFINITY;
}

/** What report mode has already put in the journal. */
export const reported = notes("reported", () => z.object({ removals: z.array(z.string()) }));

/** What `ledger install` did, so that later commands need no flags and `watch` can do it again. */
export const installation = notes("install", () =>
  z.object({ confDir: z.string(), binDir: z.string(), entry: z.record(z.string(), z.unknown()) }),
);
