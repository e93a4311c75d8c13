import { libc } from "./libc.ts";

const [CLOCK_MONOTONIC, SIGEV_THREAD] = [1, 2];

/**
 * Ends the process with status 0 after so long, whatever it is doing. A JavaScript timer would not fire during a system
 * call that hangs, so libc runs `_exit(0)` on a thread of its own.
 */
export function exitAfter(milliseconds: number): void {
  // struct sigevent: the function's argument at 0, how to notify at 12, and the function at 16.
  const event = Buffer.alloc(64);
  event.writeInt32LE(SIGEV_THREAD, 12);
  event.writeBigUInt64LE(BigInt(libc("dlsym", null, Buffer.from("_exit\0"))), 16);
  const timer = Buffer.alloc(8);
  libc("timer_create", CLOCK_MONOTONIC, event, timer);

  // struct itimerspec: no interval, then seconds and nanoseconds. Zero would disarm the timer.
  const whole = Math.max(1, Math.round(milliseconds));
  const expiry = Buffer.alloc(32);
  expiry.writeUInt32LE(Math.floor(whole / 1000), 16);
  expiry.writeUInt32LE((whole % 1000) * 1_000_000, 24);
  libc("timer_settime", timer.readBigUInt64LE(), 0, expiry, null);
}
