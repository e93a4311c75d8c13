// Standard input and output on plain descriptors, because `process.stdin` and `process.stdout` load the whole stream
// library.

import { fstatSync, readSync, writeSync } from "node:fs";
import { attempt, hasCode, tolerate } from "./failure.ts";
import { int32, libc } from "./libc.ts";

/** A pipe that polls as writable takes this many bytes without blocking. */
const PIPE_BUF = 4096;
const POLLOUT = 4;

export interface Stdio {
  /** Stops reading once it has more than `limit` bytes. */
  read(limit: number): Buffer;
  /** Whether stdin is a terminal or /dev/null, rather than input from a calling program. */
  isTerminal(): boolean;
  /** Whether stdout is a terminal, and the user has not asked for plain text. */
  wantsColour(): boolean;
  /** The width of stdout or stderr. Undefined unless it is a terminal. */
  columns(stream: "stdout" | "stderr"): number | undefined;
  /** Called with the name of each program that a command starts. */
  onRun?(program: string): void;
  out(text: string): void;
  /** Like `out`, but throws if stdout stays blocked for that long, as a pipe does when nobody reads it. */
  outWithin(milliseconds: number, text: string): void;
  err(text: string): void;
}

export const stdio: Stdio = {
  read(limit) {
    const chunks = [];
    for (let total = 0; total <= limit; ) {
      const chunk = Buffer.allocUnsafe(64 * 1024);
      const length = whenReady(() => readSync(0, chunk));
      if (length === 0) break;
      chunks.push(chunk.subarray(0, length));
      total += length;
    }
    return Buffer.concat(chunks);
  },
  isTerminal: () => fstatSync(0).isCharacterDevice(),
  wantsColour: () => fstatSync(1).isCharacterDevice() && !process.env.NO_COLOR && process.env.TERM !== "dumb",
  columns: (stream) =>
    (fstatSync(stream === "stdout" ? 1 : 2).isCharacterDevice() && process[stream].columns) || undefined,
  // `ledger log | head` closes the pipe early, which is not a failure.
  out: (text) => void tolerate(["EPIPE"], () => writeAll(1, text)),
  outWithin(milliseconds, text) {
    const bytes = Buffer.from(text);
    for (let written = 0; written < bytes.length; ) {
      if (!isWritable(1, milliseconds)) throw new Error("nothing reads it");
      written += writeSync(1, bytes, written, Math.min(PIPE_BUF, bytes.length - written));
    }
  },
  // There is nowhere left to report a broken stderr, and it must not fail a pod.
  err: (text) => void attempt(() => writeAll(2, text)),
};

const isWritable = (descriptor: number, milliseconds: number) =>
  libc("poll", Buffer.concat([int32(descriptor), int32(POLLOUT)]), 1n, milliseconds) > 0;

function writeAll(descriptor: number, text: string): void {
  const bytes = Buffer.from(text);
  for (let written = 0; written < bytes.length; ) written += whenReady(() => writeSync(descriptor, bytes, written));
}

/** Retries on EAGAIN, because the parent may have given us a non-blocking pipe. */
function whenReady(transfer: () => number): number {
  for (;;) {
    try {
      return transfer();
    } catch (error) {
      if (!hasCode(error, "EAGAIN")) throw error;
      Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2);
    }
  }
}
