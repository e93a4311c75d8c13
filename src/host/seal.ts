// The build appends the binary's SHA-256 to it, so that a copy can tell whether it is whole.

import { appendFileSync, fstatSync, readSync, statSync } from "node:fs";
import { createHash } from "./bun.ts";
import { openFile, withDescriptor } from "./files.ts";

const MARK = "\nledger sha256 ";
const SEAL_BYTES = MARK.length + 64;

function sealOf(file: number, bytes: number): string {
  const hash = createHash("sha256");
  const block = Buffer.alloc(1 << 20);
  for (let at = 0; at < bytes; at += block.length)
    hash.update(block.subarray(0, readSync(file, block, 0, Math.min(block.length, bytes - at), at)));
  return MARK + hash.digest("hex");
}

/** What stands where a file of this size has its seal. */
function sealAt(file: number, size = fstatSync(file).size): string {
  const bytes = Buffer.alloc(SEAL_BYTES);
  readSync(file, bytes, 0, SEAL_BYTES, Math.max(0, size - SEAL_BYTES));
  return bytes.toString();
}

export const seal = (path: string): void =>
  appendFileSync(
    path,
    withDescriptor(openFile(path), (file) => sealOf(file, fstatSync(file).size)),
  );

export const isWhole = (path: string): boolean =>
  withDescriptor(openFile(path), (file) => sealAt(file) === sealOf(file, fstatSync(file).size - SEAL_BYTES));

/** Whether `copy` was made from this build, perhaps with more appended, without reading either. It may not be whole. */
export function isCopyOf(original: string, copy: string): boolean {
  const { size } = statSync(original);
  const sealOfBuild = (path: string) => withDescriptor(openFile(path), (file) => sealAt(file, size));
  return sealOfBuild(original) === sealOfBuild(copy);
}
