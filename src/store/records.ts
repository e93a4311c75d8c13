// Reads and writes the files in `records/`, one for each attachment.

import { linkSync, readFileSync, renameSync } from "node:fs";
import { basename, join } from "node:path";
import * as z from "zod/mini";
import { attempt, tolerate } from "../host/failure.ts";
import {
  filesIn,
  readIfPresent,
  removeIfPresent,
  replaceFile,
  uniqueSuffix,
  withTemporary,
  writePrivate,
} from "../host/files.ts";
import { shortHash } from "../host/hash.ts";
import { describeInvalid } from "../host/schema.ts";
import { jsonLine } from "../host/text.ts";
import { FORMAT_VERSION, storedRecord } from "./formats.ts";
import { type AttachmentRecord, idKey, type RecordFile } from "./record.ts";

const CORRUPT_FILES_KEPT = 32;

type AttachmentKey = Pick<AttachmentRecord, "id" | "ifname">;

const recordsDir = (dataDir: string) => join(dataDir, "records");
const pathOf = (dataDir: string, { id, ifname }: AttachmentKey) =>
  join(recordsDir(dataDir), `${idKey(id)}-${shortHash(ifname, 8)}.json`);

function recordPaths(dataDir: string): string[] {
  const dir = recordsDir(dataDir);
  return filesIn(dir)
    .filter((name) => name.endsWith(".json"))
    .map((name) => `${dir}/${name}`);
}

export const readRecordOf = (dataDir: string, key: AttachmentKey): RecordFile | undefined =>
  readRecordFile(pathOf(dataDir, key));

export const readRecordFiles = (dataDir: string): RecordFile[] =>
  recordPaths(dataDir).flatMap((path) => readRecordFile(path) ?? []);

const portList = z.lazy(() => z.object({ ports: z.array(z.unknown()) }));
const mayHavePorts = (json: unknown) => portList.safeParse(json).data?.ports.length !== 0;

/** Most pods have no hostPort, so a call saves time by not validating the rest of their records. */
export const readRecordsWithPorts = (dataDir: string): RecordFile[] =>
  recordPaths(dataDir).flatMap((path) => readRecordFile(path, mayHavePorts) ?? []);

function readRecordFile(path: string, isWanted?: (json: unknown) => boolean): RecordFile | undefined {
  const read = attempt(() => readIfPresent(path));
  if (!read.ok) return { path, state: "sealed", why: `its record cannot be read: ${read.error.message}` };
  return read.value === undefined ? undefined : parseRecordFile(path, read.value, isWanted);
}

const newerFormat = z.lazy(() => z.object({ version: z.number().check(z.gt(FORMAT_VERSION)) }));

export function parseRecordFile(
  path: string,
  text: string,
  isWanted?: (json: unknown) => boolean,
): RecordFile | undefined {
  const json = attempt((): unknown => JSON.parse(text));
  if (!json.ok) return { path, state: "corrupt", text, why: json.error.message };
  if (isWanted?.(json.value) === false) return undefined;
  const parsed = storedRecord.safeParse(json.value);
  if (parsed.success) return { path, state: "good", text, record: parsed.data };
  const newer = newerFormat.safeParse(json.value).data;
  if (newer) return { path, state: "sealed", why: `its record has format ${newer.version}, from a newer ledger` };
  return { path, state: "corrupt", text, why: describeInvalid(parsed.error) };
}

const textOf = (record: AttachmentRecord) => jsonLine({ ...record, version: FORMAT_VERSION });

export function writeRecord(dataDir: string, record: AttachmentRecord): void {
  replaceFile(pathOf(dataDir, record), textOf(record));
}

/** Returns false if the attachment has a record already, because an adoption must not replace the record of an ADD. */
export function createRecord(dataDir: string, record: AttachmentRecord): boolean {
  const path = pathOf(dataDir, record);
  return withTemporary(path, (temporary) => {
    writePrivate(temporary, textOf(record));
    return linkIfFree(temporary, path);
  });
}

/** Removes the file only if it still has the text that was judged, because an ADD may have replaced it since. */
export function removeUnchanged({ path, text }: { path: string; text: string }): void {
  if (readIfPresent(path) !== text) return;
  withTemporary(path, (taken) =>
    tolerate(["ENOENT"], () => {
      renameSync(path, taken);
      if (readFileSync(taken, "utf8") !== text) linkIfFree(taken, path);
    }),
  );
}

const linkIfFree = (from: string, to: string) => tolerate(["EEXIST"], () => linkSync(from, to) ?? true) ?? false;

/** Moves a corrupt record to `corrupt/`, and returns the text of the warning. */
export function setAside(dataDir: string, file: { path: string; text: string; why: string }): string {
  const dir = join(dataDir, "corrupt");
  const kept = join(dir, `${Date.now()}-${uniqueSuffix()}-${basename(file.path)}`);
  writePrivate(kept, file.text);
  removeUnchanged(file);
  for (const old of filesIn(dir).sort().slice(0, -CORRUPT_FILES_KEPT)) removeIfPresent(join(dir, old));
  return `a corrupt record (${file.why}) was set aside as ${kept}`;
}
