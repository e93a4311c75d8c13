import { readdirSync, readFileSync, statSync, truncateSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { FORMAT_VERSION } from "../../../src/store/formats.ts";
import { OLD_SEGMENTS_KEPT, openJournal, readJournal, SEGMENT_BYTES } from "../../../src/store/journal.ts";
import * as notes from "../../../src/store/notes.ts";
import {
  createRecord,
  goodRecords,
  readRecordFiles,
  readRecordOf,
  removeUnchanged,
  writeRecord,
} from "../../../src/store/records.ts";
import { raiseTally, readTally } from "../../../src/store/tally.ts";
import { useDirectory } from "../../support/fixture.ts";
import { formatSample, sampleRecordText } from "../../support/samples.ts";

const record = JSON.parse(sampleRecordText());

test.each(Array.from({ length: FORMAT_VERSION }, (_, index) => index + 1))(
  "all that format %i stored opens whole",
  (version) => {
    const dir = formatSample(version);
    const files = readRecordFiles(dir);
    expect(files.length).toBeGreaterThan(1);
    for (const file of files)
      expect([file.record, readRecordOf(dir, file.record).path]).toEqual([JSON.parse(file.text), file.path]);

    const lines = readFileSync(join(dir, "journal.jsonl"), "utf8").trim().split("\n");
    expect(readJournal(dir)).toEqual({ entries: lines.map((line) => JSON.parse(line)), unreadable: 0 });
    for (const kind of Object.values(notes).filter(({ keys }) => keys)) {
      expect(kind.keys(dir)).not.toEqual([]);
      for (const key of kind.keys(dir)) expect(kind.read(dir, key)).toMatchObject({ version });
    }
  },
);

test("the journal stays bounded, and keeps its newest entries in order", () => {
  const dir = useDirectory();
  const journal = openJournal(dir, "test", (text) => expect.fail(text));
  const filler = "x".repeat(SEGMENT_BYTES / 8);
  for (let number = 0; number < 150; number++) journal([{ event: "warning", reason: `${number} ${filler}` }]);

  const bytes = readdirSync(dir).reduce((sum, name) => sum + statSync(join(dir, name)).size, 0);
  expect(bytes).toBeLessThan((OLD_SEGMENTS_KEPT + 1) * SEGMENT_BYTES);
  const numbers = readJournal(dir).entries.map(({ reason }) => Number.parseInt(reason, 10));
  expect(numbers).toEqual(Array.from({ length: 62 }, (_, index) => 88 + index));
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
