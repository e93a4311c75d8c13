import { cpSync, globSync, readdirSync, readFileSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { readJournal } from "../../../src/store/journal.ts";
import { openNotes } from "../../../src/store/notes.ts";
import { goodRecords } from "../../../src/store/record.ts";
import {
  createRecord,
  readRecordFiles,
  readRecordOf,
  removeUnchanged,
  writeRecord,
} from "../../../src/store/records.ts";
import { raiseTally, readTally } from "../../../src/store/store.ts";
import { useDirectory } from "../../support/fixture.ts";
import { formatSample, sampleRecordText } from "../../support/samples.ts";

const record = JSON.parse(sampleRecordText());

test.each(readdirSync(formatSample("")))("all that is in the sample %s opens whole", (name) => {
  const dir = formatSample(name);
  const files = readRecordFiles(dir);
  expect(files.length).toBeGreaterThan(1);
  for (const file of files)
    expect([file.record, readRecordOf(dir, file.record).path]).toEqual([JSON.parse(file.text), file.path]);

  const lines = readFileSync(join(dir, "journal.jsonl"), "utf8").trim().split("\n");
  expect([...readJournal(dir)]).toEqual(lines.map((line) => JSON.parse(line)));
  const notes = Object.values(openNotes(dir)).flatMap((kind) => kind.keys().map(kind.read));
  const texts = globSync(join(dir, "*/*.json"), { exclude: (path) => path.includes("records") }).map((path) =>
    readFileSync(path, "utf8"),
  );
  expect(notes).toEqual(expect.arrayContaining(texts.map((text) => expect.objectContaining(JSON.parse(text)))));
});

test("a forced gc of an earlier release is no hold, until an undo makes it one, and an ADD ends both", () => {
  const dir = useDirectory();
  cpSync(formatSample("v1-with-codes"), dir, { recursive: true });
  const { overrides } = openNotes(dir);
  const [key] = overrides.keys();
  const { forced, ...hold } = overrides.read(key);
  overrides.write(key, hold);
  expect([forced, overrides.keys(), overrides.read(key)]).toEqual([true, [key], hold]);
  overrides.remove(key);
  expect(overrides.keys()).toEqual([]);
});

test("every kind of note has a sample", () => {
  const sampled = readdirSync(formatSample("")).flatMap((name) =>
    Object.entries(openNotes(formatSample(name))).flatMap(([kind, { keys }]) => (keys().length > 0 ? kind : [])),
  );
  expect(new Set(sampled)).toEqual(new Set(Object.keys(openNotes(""))));
});

test("a sweep does not remove a record that an ADD has replaced since it was judged", () => {
  const dir = useDirectory();
  writeRecord(dir, record);
  const judged = readRecordOf(dir, record);
  writeRecord(dir, { ...record, uptime: 1 });
  removeUnchanged(judged);
  expect(goodRecords(readRecordFiles(dir))).toMatchObject([{ uptime: 1 }]);
  removeUnchanged(readRecordOf(dir, record));
  expect(readdirSync(join(dir, "records"))).toEqual([]);
});

test("an adoption does not overwrite an ADD's record, and an ID of any length has one", () => {
  const dir = useDirectory();
  const long = { ...record, id: "x".repeat(5000) };
  expect([createRecord(dir, long), createRecord(dir, { ...long, origin: "adoption" })]).toEqual([true, false]);
  expect(goodRecords(readRecordFiles(dir))).toEqual([long]);
});

test("a tally starts again before it grows large", () => {
  const dir = useDirectory();
  raiseTally(dir, "removed", 3);
  raiseTally(dir, "removed", 2);
  expect(readTally(dir, "removed")).toBe(5);
  truncateSync(join(dir, "tally/removed"), 1_000_000);
  raiseTally(dir, "removed", 1);
  expect(readTally(dir, "removed")).toBe(1);
});
