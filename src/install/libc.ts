// The C library that goes beside the plugin on a node that has none that will do.

import { mkdirSync, readFileSync, realpathSync, rmSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { createHash } from "../host/bun.ts";
import { tolerate } from "../host/failure.ts";
import { ABSENT, namesIn, publishFile, removeIfPresent, temporariesOf } from "../host/files.ts";
import { LIBC_COPY, LOADER, libcCopiesIn, seal } from "../host/own-binary.ts";
import { loaderOf, relink } from "./elf.ts";

/** A loader and a libc of two versions crash. So each version has a directory of its own, named for its content. */
export function linkToCopyOf(libc: string, binary: string): void {
  const files = namesIn(libc)
    .sort()
    .map((name) => ({ name, bytes: readFileSync(join(libc, name)) }));
  const hash = createHash("sha256");
  for (const { bytes } of files) hash.update(bytes);
  const dir = join(realpathSync(dirname(binary)), LIBC_COPY + hash.digest("hex").slice(0, 8));

  mkdirSync(dir, { recursive: true, mode: 0o755 });
  for (const { name, bytes } of files) {
    for (const left of temporariesOf(join(dir, name))) removeIfPresent(left);
    publishFile(join(dir, name), bytes, 0o755);
  }
  relink(binary, join(dir, LOADER), `$ORIGIN/${basename(dir)}`);
  seal(binary);
}

/** Those beside `plugin` that it does not name, and so all if it is gone. */
export function removeUnusedLibcs(plugin: string): void {
  const used = basename(dirname(tolerate(ABSENT, () => loaderOf(plugin)) ?? ""));
  for (const dir of libcCopiesIn(dirname(plugin))) if (basename(dir) !== used) rmSync(dir, { recursive: true });
}
