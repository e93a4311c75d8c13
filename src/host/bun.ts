// The places where Bun's own API is measurably better than Node's. The pkg binary does without.

import type { Hash } from "node:crypto";

/** A program that has a process group of its own, so that what a wrapper script started ends with it. */
export interface Child {
  pid: number;
  stdout: AsyncIterable<Uint8Array>;
  stderr: AsyncIterable<Uint8Array>;
  /** Its exit status, or the signal that ended it. */
  ended: Promise<number | string>;
}

type Subprocess = Omit<Child, "ended"> & { exited: Promise<number>; signalCode: string | null };

declare const Bun:
  | {
      CryptoHasher: new (algorithm: string) => Hash;
      spawn(command: string[], options: object): Subprocess;
      unsafe: { setJITPolicy(scale: number): void };
    }
  | undefined;

/** `node:child_process` loads the stream library, which takes 10 ms and 2 MiB of private memory. */
export function spawnWithBun(
  program: string,
  args: string[],
  { env, input = "" }: { env: object; input?: string | number },
): Child | undefined {
  if (typeof Bun === "undefined") return undefined;
  const stdin = typeof input === "number" ? input : Buffer.from(input);
  const child = Bun.spawn([program, ...args], { env, stdin, stderr: "pipe", detached: true });
  const { pid, stdout, stderr } = child;
  return { pid, stdout, stderr, ended: child.exited.then((status) => child.signalCode ?? status) };
}

/** Under Bun, `node:crypto` loads the stream library with it, which would cost an ADD a fifth of its time. */
export const createHash = (algorithm: string): Hash =>
  typeof Bun === "undefined"
    ? process.getBuiltinModule("node:crypto").createHash(algorithm)
    : new Bun.CryptoHasher(algorithm);

/** The binary starts with its JIT held back, which spares a plugin call 6 MiB. A command may have bulk work to do. */
export function releaseJit(): void {
  if (typeof Bun !== "undefined") Bun.unsafe.setJITPolicy(1);
}
