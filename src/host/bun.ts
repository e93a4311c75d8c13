// The two places where Bun's own API is measurably better than Node's. The pkg binary does without.
import type { Hash } from "node:crypto";

declare const Bun:
  | { CryptoHasher: new (algorithm: string) => Hash; unsafe: { setJITPolicy(scale: number): void } }
  | undefined;

/** Under Bun, `node:crypto` loads the stream library with it, which would cost an ADD a fifth of its time. */
export const createHash = (algorithm: string): Hash =>
  typeof Bun === "undefined"
    ? process.getBuiltinModule("node:crypto").createHash(algorithm)
    : new Bun.CryptoHasher(algorithm);

/** The binary starts with its JIT held back, which spares a plugin call 6 MiB. A command may have bulk work to do. */
export function releaseJit(): void {
  if (typeof Bun !== "undefined") Bun.unsafe.setJITPolicy(1);
}
