import {
  chmodSync,
  closeSync,
  constants,
  fstatSync,
  mkdirSync,
  openSync,
  readdirSync,
  readFileSync,
  realpathSync,
  renameSync,
  statSync,
  unlinkSync,
  writeFileSync,
} from "node:fs";
import { basename, dirname } from "node:path";
import { attempt, type FailureCode, tolerate } from "./failure.ts";

export const ABSENT: FailureCode[] = ["ENOENT", "ENOTDIR"];

export const O_CLOEXEC = 0x80000;

/** Throws for anything but a regular file: a FIFO would hang its reader, and a device can be endless. */
export function openFile(path: string, flags = constants.O_RDONLY, mode = 0o600): number {
  if (statSync(path, { throwIfNoEntry: false })?.isFile() === false) throw new Error(`${path} is not a regular file`);
  return openSync(path, flags | constants.O_NONBLOCK | O_CLOEXEC, mode);
}

/** For reading and appending. It is made if need be, with its root-only directory. */
export const openToAppend = (path: string): number =>
  inPrivateDirectory(path, () => openFile(path, constants.O_RDWR | constants.O_APPEND | constants.O_CREAT));

export const readText = (path: string): string => withDescriptor(openFile(path), (file) => readFileSync(file, "utf8"));

export const readIfPresent = (path: string): string | undefined => tolerate(ABSENT, () => readText(path));

export const removeIfPresent = (path: string): void => tolerate(ABSENT, () => unlinkSync(path));

export const namesIn = (dir: string): string[] => tolerate(ABSENT, () => readdirSync(dir)) ?? [];

/** Regular files only. */
export function filesIn(dir: string): string[] {
  const entries = tolerate(ABSENT, () => readdirSync(dir, { withFileTypes: true })) ?? [];
  return entries.filter((entry) => entry.isFile()).map((entry) => entry.name);
}

/** Runs a write, making its root-only directory only if the first try shows that to be missing. */
function inPrivateDirectory<Value>(path: string, write: () => Value): Value {
  const written = tolerate(["ENOENT"], () => ({ value: write() }));
  if (written) return written.value;
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  return write();
}

/** PIDs repeat across PID namespaces that share the directory, hence the random part. */
export const uniqueSuffix = (): string => `${process.pid}-${Math.random().toString(36).slice(2, 10)}`;

export const TEMPORARY = ".tmp";

export const temporaryFor = (path: string): string => `${path}.${uniqueSuffix()}${TEMPORARY}`;

/** Those that a process left beside `path` when it was killed. */
export const temporariesOf = (path: string): string[] =>
  namesIn(dirname(path))
    .filter((name) => name.replace(/\.\d+-\w+\.tmp$/, "\0") === `${basename(path)}\0`)
    .map((name) => `${dirname(path)}/${name}`);

/** Lends `use` an unused name beside `path`, and removes what is left under it. */
export function withTemporary<Value>(path: string, use: (temporary: string) => Value): Value {
  const temporary = temporaryFor(path);
  try {
    return use(temporary);
  } finally {
    // A failure here must not hide the one that brought us here.
    attempt(() => removeIfPresent(temporary));
  }
}

export function writePrivate(path: string, text: string): void {
  inPrivateDirectory(path, () => writeFileSync(path, text, { mode: 0o600 }));
}

/** Returns false if there is one already. */
export const createIfAbsent = (path: string, text: string): boolean =>
  tolerate(["EEXIST"], () => writeFileSync(path, text, { flag: "wx", mode: 0o600 }) ?? true) ?? false;

/** A reader sees the old content or the new, never a part. */
export function replaceFile(path: string, text: string): void {
  withTemporary(path, (temporary) => {
    writePrivate(temporary, text);
    renameSync(temporary, path);
  });
}

/** For a file that the user names. It is replaced whole, but a device or a pipe, such as /dev/stdout, is written to. */
export function publishFile(path: string, content: string | Buffer, mode: number): void {
  if (statSync(path, { throwIfNoEntry: false })?.isFile() === false) {
    writeFileSync(path, content);
    return;
  }
  const real = realPathOf(path);
  withTemporary(real, (temporary) => {
    writeFileSync(temporary, content, { flag: "wx", mode });
    chmodSync(temporary, mode);
    renameSync(temporary, real);
  });
}

/** Lends `use` a descriptor, and closes it. */
export function withDescriptor<Value>(descriptor: number, use: (descriptor: number) => Value): Value {
  try {
    return use(descriptor);
  } finally {
    closeSync(descriptor);
  }
}

/** A file's text, and when it was written. */
export function readDated(path: string): { text: string; writtenMs: number } | undefined {
  const read = (file: number) => ({ text: readFileSync(file, "utf8"), writtenMs: fstatSync(file).mtimeMs });
  return tolerate(ABSENT, () => withDescriptor(openFile(path), read));
}

/** With its links followed, or as it is if it leads nowhere. */
export function realPathOf(path: string): string {
  const real = attempt(() => realpathSync(path));
  return real.ok ? real.value : path;
}

/** It differs once the file, or the list of a directory, has been changed or replaced. */
interface FileState {
  path: string;
  inode: number;
  bytes: number;
  changedMs: number;
}

/** That of `path` if there is one, and of all that is up to `depth` levels below it. Links are followed. */
export function statesUnder(path: string, depth = 0): FileState[] {
  const stats = tolerate(ABSENT, () => statSync(path, { throwIfNoEntry: false }));
  if (!stats) return [];
  const names = depth > 0 && stats.isDirectory() ? namesIn(path).sort() : [];
  return [
    { path, inode: stats.ino, bytes: stats.size, changedMs: stats.ctimeMs },
    ...names.flatMap((name) => statesUnder(`${path}/${name}`, depth - 1)),
  ];
}
