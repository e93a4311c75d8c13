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
import { attempt, type FailureCode, okValue, tolerate } from "./failure.ts";

export const ABSENT: FailureCode[] = ["ENOENT", "ENOTDIR"];

export const O_CLOEXEC = 0x80000;

export const TEMPORARY = ".tmp";

/** Changes whenever a file, or a directory's list of entries, is changed or replaced. */
interface FileState {
  path: string;
  inode: number;
  bytes: number;
  changedMs: number;
}

/** Throws for anything but a regular file: a FIFO would hang its reader, and a device can be endless. */
export function openFile(path: string, flags = constants.O_RDONLY, mode = 0o600): number {
  if (statSync(path, { throwIfNoEntry: false })?.isFile() === false) throw new Error(`${path} is not a regular file`);
  return openSync(path, flags | constants.O_NONBLOCK | O_CLOEXEC, mode);
}

/** Opens a file for reading and appending. Creates the file and its root-only directory if they are missing. */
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

/** PIDs repeat across PID namespaces that share the directory, hence the random part. */
export const uniqueSuffix = (): string => `${process.pid}-${Math.random().toString(36).slice(2, 10)}`;

export const temporaryFor = (path: string): string => `${path}.${uniqueSuffix()}${TEMPORARY}`;

/** The temporary files that killed processes left beside `path`. */
export const temporariesOf = (path: string): string[] =>
  namesIn(dirname(path))
    .filter((name) => name.replace(/\.\d+-\w+\.tmp$/, "\0") === `${basename(path)}\0`)
    .map((name) => `${dirname(path)}/${name}`);

/** Calls `use` with an unused path beside `path`, and afterwards removes any file left there. */
export function withTemporary<Value>(path: string, use: (temporary: string) => Value): Value {
  const temporary = temporaryFor(path);
  try {
    return use(temporary);
  } finally {
    // A failed cleanup must not hide an error from `use`.
    attempt(() => removeIfPresent(temporary));
  }
}

export function writePrivate(path: string, text: string): void {
  inPrivateDirectory(path, () => writeFileSync(path, text, { mode: 0o600 }));
}

/** Returns false if the file already exists. */
export function createIfAbsent(path: string, text: string): boolean {
  const created = tolerate(["EEXIST"], () => {
    writeFileSync(path, text, { flag: "wx", mode: 0o600 });
    return true;
  });
  return created ?? false;
}

/** A reader sees the old content or the new, never a part. */
export function replaceFile(path: string, text: string): void {
  withTemporary(path, (temporary) => {
    writePrivate(temporary, text);
    renameSync(temporary, path);
  });
}

/**
 * Writes to a path that the user named. A file is replaced atomically. A device or pipe, such as /dev/stdout, is
 * written to directly.
 */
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

/** Calls `use` with the descriptor, and then closes it. */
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

/** Resolves symlinks. Returns the path unchanged if that fails. */
export const realPathOf = (path: string): string => okValue(attempt(() => realpathSync(path))) ?? path;

/** The state of `path`, if it exists, and of everything up to `depth` levels below it. Follows symlinks. */
export function statesUnder(path: string, depth = 0): FileState[] {
  const stats = tolerate(ABSENT, () => statSync(path, { throwIfNoEntry: false }));
  if (!stats) return [];
  const names = depth > 0 && stats.isDirectory() ? namesIn(path).sort() : [];
  return [
    { path, inode: stats.ino, bytes: stats.size, changedMs: stats.ctimeMs },
    ...names.flatMap((name) => statesUnder(`${path}/${name}`, depth - 1)),
  ];
}

/** Runs `write`. If that fails because the directory is missing, creates it as root-only and tries again. */
function inPrivateDirectory<Value>(path: string, write: () => Value): Value {
  const written = tolerate(["ENOENT"], () => ({ value: write() }));
  if (written) return written.value;
  mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
  return write();
}
