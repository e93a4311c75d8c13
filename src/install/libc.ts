// Puts a C library beside the plugin, on a node whose own cannot run it. The runtime starts the plugin by its path
// alone, with no flag or variable of ours, so the binary itself is patched to name its loader and its libraries.

import { constants, fstatSync, mkdirSync, readFileSync, readSync, realpathSync, rmSync, writeSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { createHash } from "../host/bun.ts";
import { tolerate } from "../host/failure.ts";
import {
  ABSENT,
  namesIn,
  openFile,
  publishFile,
  removeIfPresent,
  temporariesOf,
  withDescriptor,
} from "../host/files.ts";
import { LIBC_COPY, LOADER, libcCopiesIn, seal } from "../host/own-binary.ts";

// Offsets, sizes and types from elf(5), for 64 bits.
const E_PHOFF = 32;
const E_PHNUM = 56;
const PHDR_BYTES = 56;
const P_OFFSET = 8;
const P_VADDR = 16;
const P_FILESZ = 32;
const PT_DYNAMIC = 2;
const PT_INTERP = 3;
const DYN_BYTES = 16;
const D_VAL = 8;
const DT_STRTAB = 5;
const DT_RPATH = 15;
const DT_DEBUG = 21;

/** A loader crashes with a libc of another version. So each version gets its own directory, named after its content. */
function readLibc(libc: string) {
  const files = namesIn(libc)
    .sort()
    .map((name) => ({ name, bytes: readFileSync(join(libc, name)) }));
  const hash = createHash("sha256");
  for (const { bytes } of files) hash.update(bytes);
  return { files, copyName: LIBC_COPY + hash.digest("hex").slice(0, 8) };
}

export function linkToCopyOf(libc: string, binary: string): void {
  const { files, copyName } = readLibc(libc);
  const dir = join(realpathSync(dirname(binary)), copyName);
  mkdirSync(dir, { recursive: true, mode: 0o755 });
  for (const { name, bytes } of files) {
    for (const left of temporariesOf(join(dir, name))) removeIfPresent(left);
    publishFile(join(dir, name), bytes, 0o755);
  }
  relink(binary, join(dir, LOADER), `$ORIGIN/${copyName}`);
  seal(binary);
}

/** Whether the plugin runs on a bundled C library that differs from `libc`. */
export function usesOtherCopyThan(libc: string, plugin: string): boolean {
  const used = loaderDirOf(plugin);
  return used.startsWith(LIBC_COPY) && used !== readLibc(libc).copyName;
}

/** Removes the copies beside `plugin` that it does not use, which is all of them if the plugin is gone. */
export function removeUnusedLibcs(plugin: string): void {
  const used = loaderDirOf(plugin);
  for (const dir of libcCopiesIn(dirname(plugin))) if (basename(dir) !== used) rmSync(dir, { recursive: true });
}

const loaderDirOf = (plugin: string) => basename(dirname(tolerate(ABSENT, () => loaderOf(plugin)) ?? ""));

export const loaderOf = (path: string): string =>
  withDescriptor(openFile(path), (file) => {
    const interp = segmentOf(file, PT_INTERP);
    return bytesAt(file, wordAt(file, interp + P_OFFSET), wordAt(file, interp + P_FILESZ) - 1).toString();
  });

/**
 * Points a binary at another loader and library path. No byte is moved, because Bun and Node find the embedded program
 * by its offset.
 * - The kernel reads the loader's path from the file, so the new path is appended.
 * - The loader reads the search path from memory, so the search path overwrites the old loader's path.
 * - The DT_RPATH entry replaces DT_DEBUG, which only a debugger reads.
 */
export function relink(path: string, loader: string, searchPath: string): void {
  withDescriptor(openFile(path, constants.O_RDWR), (file) => {
    const interp = segmentOf(file, PT_INTERP);
    const dynamic = segmentOf(file, PT_DYNAMIC);
    const at = wordAt(file, dynamic + P_OFFSET);
    const tags = { at, entries: wordAt(file, dynamic + P_FILESZ) / DYN_BYTES, entryBytes: DYN_BYTES };
    if (searchPath.length >= wordAt(file, interp + P_FILESZ)) throw new Error(`${searchPath} is too long`);

    writeSync(file, `${searchPath}\0`, wordAt(file, interp + P_OFFSET));
    const strings = wordAt(file, offsetOfEntry(file, DT_STRTAB, tags) + D_VAL);
    const debugEntry = offsetOfEntry(file, DT_DEBUG, tags);
    writeWord(file, debugEntry, DT_RPATH);
    writeWord(file, debugEntry + D_VAL, wordAt(file, interp + P_VADDR) - strings);

    const end = fstatSync(file).size;
    writeWord(file, interp + P_FILESZ, writeSync(file, `${loader}\0`, end));
    writeWord(file, interp + P_OFFSET, end);
  });
}

function bytesAt(file: number, at: number, length: number): Buffer {
  const bytes = Buffer.alloc(length);
  readSync(file, bytes, 0, length, at);
  return bytes;
}

const wordAt = (file: number, at: number) => Number(bytesAt(file, at, 8).readBigInt64LE());

function writeWord(file: number, at: number, value: number): void {
  const bytes = Buffer.alloc(8);
  bytes.writeBigInt64LE(BigInt(value));
  writeSync(file, bytes, 0, 8, at);
}

/** The file offset of the first entry of this type, in a table whose entries begin with their type. */
function offsetOfEntry(file: number, type: number, table: { at: number; entries: number; entryBytes: number }): number {
  const offsets = Array.from({ length: table.entries }, (_, index) => table.at + index * table.entryBytes);
  const found = offsets.find((at) => bytesAt(file, at, 4).readUInt32LE() === type);
  if (found === undefined) throw new Error(`the binary has no ELF entry of type ${type}`);
  return found;
}

const segmentOf = (file: number, type: number) =>
  offsetOfEntry(file, type, {
    at: wordAt(file, E_PHOFF),
    entries: bytesAt(file, E_PHNUM, 2).readUInt16LE(),
    entryBytes: PHDR_BYTES,
  });
