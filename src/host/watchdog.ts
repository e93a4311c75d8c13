// A JavaScript timer would not fire during a system call that hangs, so these have libc act on a thread of its own.

import { libc } from "./libc.ts";

const CLOCK_MONOTONIC = 1;
const SIGEV_THREAD = 2;

/** Sets the time from now, in place of any earlier one. Infinity stops it. */
export type Timer = (milliseconds: number) => void;

/** Ends the process with status 0, whatever it is doing. */
export const exitTimer = (): Timer => timerFor("_exit", 0);

/** Prints a line on stderr. */
export const warningTimer = (line: string): Timer =>
  timerFor("warnx", libc("strdup", Buffer.from(`${line.replaceAll("%", "%%")}\0`)));

function timerFor(name: string, argument: number): Timer {
  // struct sigevent: the function's argument at 0, how to notify at 12, and the function at 16.
  const event = Buffer.alloc(64);
  event.writeBigUInt64LE(BigInt(argument));
  event.writeInt32LE(SIGEV_THREAD, 12);
  event.writeBigUInt64LE(BigInt(libc("dlsym", null, Buffer.from(`${name}\0`))), 16);
  const timer = Buffer.alloc(8);
  libc("timer_create", CLOCK_MONOTONIC, event, timer);

  return (milliseconds) => {
    // struct itimerspec: no interval, then seconds and nanoseconds. Zero stops the timer.
    const whole = Number.isFinite(milliseconds) ? Math.max(1, Math.round(milliseconds)) : 0;
    const expiry = Buffer.alloc(32);
    expiry.writeUInt32LE(Math.floor(whole / 1000), 16);
    expiry.writeUInt32LE((whole % 1000) * 1_000_000, 24);
    libc("timer_settime", timer.readBigUInt64LE(), 0, expiry, null);
  };
}
