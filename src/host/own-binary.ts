// Finds this program's own files, and checks that its binary is intact.
//
// On a node without glibc, a launcher starts the binary through the loader of a bundled C library, as
// `LIBC/ledger-ld.so --library-path LIBC BINARY`. /proc/self/exe is then the loader, not the binary.

import { appendFileSync, fstatSync, readFileSync, readSync, statSync } from "node:fs";
import { basename, join } from "node:path";
import { createHash } from "./bun.ts";
import { namesIn, openFile, withDescriptor } from "./files.ts";

/** The loader's file name becomes the process name, so it begins with "ledger". */
export const LOADER = "ledger-ld.so";

/** The bundled C library is copied beside the plugin, into a directory named with this prefix and a hash. */
export const LIBC_COPY = ".ledger-";

const SEAL_PREFIX = "\nledger sha256 ";
const SEAL_BYTES = SEAL_PREFIX.length + 64;

export function ownFiles(): { binary: string; libc?: string } {
  const [program = "", , libc, binary] = readFileSync("/proc/self/cmdline", "utf8").split("\0");
  return basename(program) === LOADER && binary ? { binary, libc } : { binary: "/proc/self/exe" };
}

export const libcCopiesIn = (binDir: string): string[] =>
  namesIn(binDir).flatMap((name) => (new RegExp(`^\\${LIBC_COPY}[0-9a-f]{8}$`).test(name) ? join(binDir, name) : []));

/** The files of the bundled C library that the plugin in this directory may need in order to run. */
export const libcFilesIn = (binDir: string): string[] =>
  libcCopiesIn(binDir).flatMap((dir) => namesIn(dir).map((name) => join(dir, name)));

/** Appends a seal with the file's SHA-256. The build seals the binary, so that a copy can check that it is intact. */
export const seal = (path: string): void =>
  appendFileSync(
    path,
    withDescriptor(openFile(path), (file) => computeSeal(file, fstatSync(file).size)),
  );

export const isIntact = (path: string): boolean =>
  withDescriptor(openFile(path), (file) => readSeal(file) === computeSeal(file, fstatSync(file).size - SEAL_BYTES));

/**
 * Whether `copy` is a copy of this build, possibly with data appended. Compares only the seals, so the copy may still
 * be damaged.
 */
export function isCopyOf(original: string, copy: string): boolean {
  const { size } = statSync(original);
  const sealOfBuild = (path: string) => withDescriptor(openFile(path), (file) => readSeal(file, size));
  return sealOfBuild(original) === sealOfBuild(copy);
}

function computeSeal(file: number, bytes: number): string {
  const hash = createHash("sha256");
  const block = Buffer.alloc(1 << 20);
  for (let at = 0; at < bytes; at += block.length)
    hash.update(block.subarray(0, readSync(file, block, 0, Math.min(block.length, bytes - at), at)));
  return SEAL_PREFIX + hash.digest("hex");
}

/** Reads the bytes where a binary of this size has its seal. */
function readSeal(file: number, size = fstatSync(file).size): string {
  const bytes = Buffer.alloc(SEAL_BYTES);
  readSync(file, bytes, 0, SEAL_BYTES, Math.max(0, size - SEAL_BYTES));
  return bytes.toString();
}
