import { readFileSync, statSync } from "node:fs";

/** Where and when this process stands. Ages are differences of `uptime`, which no clock change moves. */
export interface Vantage {
  boot: string;
  /** The inode of our own network namespace. */
  hostNamespace: number;
  uptime: number;
}

export function readVantage(): Vantage {
  return {
    boot: readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim(),
    hostNamespace: statSync("/proc/self/ns/net").ino,
    uptime: Number.parseFloat(readFileSync("/proc/uptime", "utf8")),
  };
}

/** Infinite for a moment of an earlier boot. */
export function secondsSince(then: Pick<Vantage, "boot" | "uptime">, now: Vantage): number {
  return then.boot === now.boot ? now.uptime - then.uptime : Number.POSITIVE_INFINITY;
}

/** Whether `then` belongs to another network namespace that shares our data directory. */
export function isFromElsewhere(then: Vantage, now: Vantage): boolean {
  return then.boot === now.boot && then.hostNamespace !== now.hostNamespace;
}

/** Returns the milliseconds that are left. */
export type Deadline = () => number;

export function deadlineIn(milliseconds: number): Deadline {
  const end = performance.now() + milliseconds;
  return () => Math.max(0, end - performance.now());
}

/** Ends early, and without an error, when `signal` aborts. */
export function sleep(milliseconds: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, signal?.aborted ? 0 : milliseconds);
    signal?.addEventListener("abort", wake);
  });
}
