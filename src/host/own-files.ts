// Where this program's own files are. On a node without glibc a launcher starts it through the loader of the C library
// that comes with it, as `LIBC/ledger-ld.so --library-path LIBC BINARY`. The kernel then takes the loader for the program.

import { readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { namesIn } from "./files.ts";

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
