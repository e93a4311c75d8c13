// Where this program's own files are. On a node without glibc a launcher starts it through the loader of the C library
// that comes with it, as `LIBC/ledger-ld.so --library-path LIBC BINARY`. The kernel then takes the loader for the program.

import { appendFileSync, fstatSync, readFileSync, readSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { createHash } from "./bun.ts";
import { namesIn, openFile, withDescriptor } from "./files.ts";

/** It is the name of the process, so it begins as ours does. */
export const LOADER = "ledger-ld.so";

export function ownFiles(): { binary: string; libc?: string } {
  const [program = "", , libc, binary] = readFileSync("/proc/self/cmdline", "utf8").split("\0");
  return basename(program) === LOADER && binary ? { binary, libc } : { binary: "/proc/self/exe" };
}

/** A copy of that C library stands beside the plugin under this name and a hash. */
export const LIBC_COPY = ".ledger-";

export const libcCopiesIn = (binDir: string): string[] =>
  namesIn(binDir).flatMap((name) => (new RegExp(`^\\${LIBC_COPY}[0-9a-f]{8}$`).test(name) ? join(binDir, name) : []));

/** Those without which the plugin in this directory may not run. */
export const libcFilesIn = (binDir: string): string[] =>
  libcCopiesIn(binDir).flatMap((dir) => namesIn(dir).map((name) => join(dir, name)));

// The build appends the binary's SHA-256 to it, so that a copy can tell whether it is whole.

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
