import * as z from "zod/mini";
import type { Infer } from "./schema.ts";

/** When and where something happened. Ages are differences of `uptime`, which no change of the wall clock moves. */
export const bootStampSchema = () =>
  z.object({
    boot: z.string(),
    uptime: z.number(),
    /** The inode of the network namespace that we ran in. */
    hostNamespace: z.int(),
  });
export type BootStamp = Infer<typeof bootStampSchema>;

/** A stamp with the wall clock beside it, which is the only clock that files have. */
export const momentSchema = () => z.object({ ...bootStampSchema().shape, time: z.string() });
export type Moment = Infer<typeof momentSchema>;

/** Infinite for a moment of an earlier boot. */
export function secondsSince(then: Pick<BootStamp, "boot" | "uptime">, now: BootStamp): number {
  return then.boot === now.boot ? now.uptime - then.uptime : Number.POSITIVE_INFINITY;
}

/** Whether `then` belongs to another network namespace that shares our data directory. */
export function isFromElsewhere(then: BootStamp, now: BootStamp): boolean {
  return then.boot === now.boot && then.hostNamespace !== now.hostNamespace;
}

/** Whether `then` is of this boot and of this network namespace. */
export const isFromHere = (then: BootStamp, now: BootStamp): boolean =>
  then.boot === now.boot && then.hostNamespace === now.hostNamespace;

/** A file's time on the boot clock. It is wrong by as much as the wall clock has jumped since. */
export const uptimeAt = (fileMs: number, now: Moment): number => now.uptime + (fileMs - Date.parse(now.time)) / 1000;

/** Longer than any command runs, so a file that was written while it ran is not that far ahead of its `now`. */
const LONGEST_RUN_MS = 180_000;

/** Such a file was written before the wall clock went back. To wait until it is old could take years. */
export const isFromFuture = (fileMs: number, now: Moment): boolean => fileMs > Date.parse(now.time) + LONGEST_RUN_MS;

export const isOlderThan = (seconds: number, fileMs: number, now: Moment): boolean =>
  fileMs < Date.parse(now.time) - seconds * 1000 || isFromFuture(fileMs, now);

/** Within one boot, by the clock that cannot go back. */
export const oldestFirst = (a: Moment, b: Moment): number =>
  a.boot === b.boot && a.uptime !== b.uptime ? a.uptime - b.uptime : a.time.localeCompare(b.time);
