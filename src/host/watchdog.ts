// Timers that fire even while a system call hangs, which a JavaScript timer does not. Each has libc call a C function
// on a separate thread.

import { libc } from "./libc.ts";

const CLOCK_MONOTONIC = 1;
const SIGEV_THREAD = 2;

/** Arms the timer, replacing any earlier setting. Infinity disarms it. */
export type Timer = (milliseconds: number) => void;

/** A timer that ends the process with status 0, whatever it is doing. */
export const exitTimer = (): Timer => timerFor("_exit", 0);

/** A timer that prints a line on stderr. */
export const warningTimer = (line: string): Timer =>
  timerFor("warnx", libc("strdup", Buffer.from(`${line.replaceAll("%", "%%")}\0`)));

function timerFor(functionName: string, argument: number): Timer {
  // struct sigevent: the function's argument at 0, how to notify at 12, and the function at 16.
  const event = Buffer.alloc(64);
  event.writeBigUInt64LE(BigInt(argument));
  event.writeInt32LE(SIGEV_THREAD, 12);
  event.writeBigUInt64LE(BigInt(libc("dlsym", null, Buffer.from(`${functionName}\0`))), 16);
  const timer = Buffer.alloc(8);
  libc("timer_create", CLOCK_MONOTONIC, event, timer);

  return (milliseconds) => {
    // struct itimerspec: no interval, then seconds and nanoseconds. Zero stops the timer.
    const delayMs = Number.isFinite(milliseconds) ? Math.max(1, Math.round(milliseconds)) : 0;
    const expiry = Buffer.alloc(32);
    expiry.writeUInt32LE(Math.floor(delayMs / 1000), 16);
    expiry.writeUInt32LE((delayMs % 1000) * 1_000_000, 24);
    libc("timer_settime", timer.readBigUInt64LE(), 0, expiry, null);
  };
}
