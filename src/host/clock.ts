import { readFileSync, statSync } from "node:fs";
import type { Moment } from "./boot-stamp.ts";

export function readMoment(): Moment {
  return {
    boot: readFileSync("/proc/sys/kernel/random/boot_id", "utf8").trim(),
    hostNamespace: statSync("/proc/self/ns/net").ino,
    uptime: Number.parseFloat(readFileSync("/proc/uptime", "utf8")),
    time: new Date().toISOString(),
  };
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
