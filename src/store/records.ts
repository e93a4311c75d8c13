import { linkSync, readFileSync, renameSync } from "node:fs";
import { basename, join } from "node:path";
import * as z from "zod/mini";
import { describeInvalid } from "../cni/schema.ts";
import type { BootStamp } from "../host/boot-stamp.ts";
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

/**
 * At least the records with ports that had a DEL which portmap does not serve, or whose link no longer stands. Every DEL
 * asks this, so a file whose text cannot be such a record's is not parsed.
 */
export function readRecordsInDoubt(dataDir: string, stands: LinkTest, { boot }: BootStamp): RecordFile[] {
  const mayMatter = (text: string) => {
    const has = (field: string) => text.includes(field);
    if (has('"ports":[]') || has('"byPortmap":true')) return false;
    const [, name, index] = /"link":\{"name":"([^"]+)","index":(\d+)\}/.exec(text) ?? [];
    return has('"deleted":{') || !has(`"boot":"${boot}"`) || !name || !stands(name, Number(index));
  };
  return recordPaths(dataDir).flatMap((path) => readRecordFile(path, mayMatter) ?? []);
}

export type LinkTest = (name: string, index: number) => boolean;

function readRecordFile(path: string, mayMatter?: (text: string) => boolean): RecordFile | undefined {
  const read = attempt(() => readIfPresent(path));
  if (!read.ok) return { path, state: "sealed", why: `its record cannot be read: ${read.error.message}` };
  const text = read.value;
  if (text === undefined || mayMatter?.(text) === false) return undefined;
  return parseRecordFile(path, text);
}

const newerFormat = z.lazy(() => z.object({ version: z.number().check(z.gt(FORMAT_VERSION)) }));

export function parseRecordFile(path: string, text: string): RecordFile {
  const json = attempt((): unknown => JSON.parse(text));
  if (!json.ok) return { path, state: "corrupt", text, why: json.error.message };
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

/** Returns false if the attachment has a record already: an ADD knows better than an adoption. */
export function createRecord(dataDir: string, record: AttachmentRecord): boolean {
  const path = pathOf(dataDir, record);
  return withTemporary(path, (temporary) => {
    writePrivate(temporary, textOf(record));
    return linkIfFree(temporary, path);
  });
}

/** Removes the file only if it still is what was judged: an ADD may have replaced it since. */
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

/** Returns the warning's text. */
export function setAside(dataDir: string, file: { path: string; text: string; why: string }): string {
  const dir = join(dataDir, "corrupt");
  const kept = join(dir, `${Date.now()}-${uniqueSuffix()}-${basename(file.path)}`);
  writePrivate(kept, file.text);
  removeUnchanged(file);
  for (const old of filesIn(dir).sort().slice(0, -CORRUPT_FILES_KEPT)) removeIfPresent(join(dir, old));
  return `a corrupt record (${file.why}) was set aside as ${kept}`;
}
