// Uses Bun's own API where it is measurably better than Node's. The pkg binary runs on Node and uses the fallbacks.

import type { Hash } from "node:crypto";

/** A child in its own process group, so that killing the group also kills what a wrapper script started. */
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

/** Undefined under Node. Avoids `node:child_process`, whose stream library costs 10 ms and 2 MiB of private memory. */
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

/** Avoids `node:crypto` under Bun, where it loads the stream library and would cost an ADD a fifth of its time. */
export const createHash = (algorithm: string): Hash =>
  typeof Bun === "undefined"
    ? process.getBuiltinModule("node:crypto").createHash(algorithm)
    : new Bun.CryptoHasher(algorithm);

/**
 * Lets the JIT compile sooner, for a command that may have bulk work to do. The binary starts with the JIT restricted,
 * which saves a plugin call 6 MiB. At Bun's default of 1, a short command would compile code that it hardly runs again.
 */
export function releaseJit(): void {
  if (typeof Bun !== "undefined") Bun.unsafe.setJITPolicy(10);
}
