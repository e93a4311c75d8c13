// The build appends the binary's SHA-256 to it, so that a copy can tell whether it is whole.

import { appendFileSync, fstatSync, readSync } from "node:fs";
import { createHash } from "./bun.ts";
import { openFile, withDescriptor } from "./files.ts";

export const OWN_BINARY = "/proc/self/exe";

const MARK = "\nledger sha256 ";
const SEAL_BYTES = MARK.length + 64;

function sealOf(file: number, bytes: number): string {
  const hash = createHash("sha256");
  const block = Buffer.alloc(1 << 20);
  for (let at = 0; at < bytes; at += block.length)
    hash.update(block.subarray(0, readSync(file, block, 0, Math.min(block.length, bytes - at), at)));
  return MARK + hash.digest("hex");
}

function lastBytesOf(file: number): string {
  const tail = Buffer.alloc(SEAL_BYTES);
  readSync(file, tail, 0, SEAL_BYTES, Math.max(0, fstatSync(file).size - SEAL_BYTES));
  return tail.toString();
}

export const seal = (path: string): void =>
  appendFileSync(
    path,
    withDescriptor(openFile(path), (file) => sealOf(file, fstatSync(file).size)),
  );

export const isWhole = (path: string): boolean =>
  withDescriptor(openFile(path), (file) => lastBytesOf(file) === sealOf(file, fstatSync(file).size - SEAL_BYTES));

/** Whether two binaries are of one build, without reading them. It does not say that they are whole. */
export const isSameBuild = (a: string, b: string): boolean =>
  withDescriptor(openFile(a), lastBytesOf) === withDescriptor(openFile(b), lastBytesOf);
