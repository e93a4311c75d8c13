// Timestamps on the boot clock, and comparisons between them and the wall-clock times of files.

import * as z from "zod/mini";
import { once } from "./collections.ts";
import type { Infer } from "./schema.ts";

/** Longer than any command runs, so a file written during a command is never this far ahead of its `now`. */
const LONGEST_RUN_MS = 180_000;

/**
 * When something happened, and in which network namespace. Ages are differences of `uptime`, so a change of the wall
 * clock does not affect them.
 */
export const bootStampSchema = once(() =>
  z.object({
    boot: z.string(),
    uptime: z.number(),
    /** The inode of the network namespace that we ran in. */
    hostNamespace: z.int(),
  }),
);
export type BootStamp = Infer<typeof bootStampSchema>;

/** A boot stamp plus the wall-clock time, which is needed to compare it with file times. */
export const momentSchema = () => z.object({ ...bootStampSchema().shape, time: z.string() });
export type Moment = Infer<typeof momentSchema>;

/** Infinity if `then` is from an earlier boot. */
export function secondsSince(then: Pick<BootStamp, "boot" | "uptime">, now: BootStamp): number {
  return then.boot === now.boot ? now.uptime - then.uptime : Number.POSITIVE_INFINITY;
}

/** Whether `then` was taken during this boot in another network namespace, which shares our data directory. */
export function isFromElsewhere(then: BootStamp, now: BootStamp): boolean {
  return then.boot === now.boot && then.hostNamespace !== now.hostNamespace;
}

/** Whether `then` was taken during this boot and in this network namespace. */
export const isFromHere = (then: BootStamp, now: BootStamp): boolean =>
  then.boot === now.boot && then.hostNamespace === now.hostNamespace;

/** Converts a file's time to the boot clock. Any jump of the wall clock since the write shifts the result. */
export const uptimeAt = (fileMs: number, now: Moment): number => now.uptime + (fileMs - Date.parse(now.time)) / 1000;

/** Whether the file was written before the wall clock was set back. Waiting for it to age could take years. */
export const isFromFuture = (fileMs: number, now: Moment): boolean => fileMs > Date.parse(now.time) + LONGEST_RUN_MS;

export const isOlderThan = (seconds: number, fileMs: number, now: Moment): boolean =>
  fileMs < Date.parse(now.time) - seconds * 1000 || isFromFuture(fileMs, now);

/** Compares by uptime within one boot, because uptime cannot go back, and otherwise by the wall clock. */
export const oldestFirst = (a: Moment, b: Moment): number =>
  a.boot === b.boot && a.uptime !== b.uptime ? a.uptime - b.uptime : a.time.localeCompare(b.time);
