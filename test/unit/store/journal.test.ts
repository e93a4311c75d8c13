import { appendFileSync, readdirSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  CLOSED_SEGMENTS,
  journalEnd,
  openJournal,
  readJournal,
  readJournalBetween,
} from "../../../src/store/journal.ts";
import { SEGMENT_BYTES } from "../../../src/store/segments.ts";
import { changesSinceAdd } from "../../../src/sweep/overrides.ts";
import { useDirectory } from "../../support/fixture.ts";

const removal = (id, more) => ({
  event: "remove",
  id,
  cause: "stale",
  reason: "it is gone",
  evidence: [],
  addresses: [],
  forwards: [],
  cuts: [],
  leases: [],
  ...more,
});
const attachment = (event, id, netns) => ({ event, id, ifname: "eth0", addresses: [], ports: [], chain: "", netns });
const bytesIn = (dir) => readdirSync(dir).reduce((sum, name) => sum + statSync(join(dir, name)).size, 0);

test("the journal stays bounded, and keeps its newest entries in order", () => {
  const dir = useDirectory();
  const journal = openJournal(dir, "test", (text) => expect.fail(text));
  const filler = "x".repeat(SEGMENT_BYTES / 8);
  for (let number = 0; number < 150; number++) journal([{ event: "warning", reason: `${number} ${filler}` }]);

  expect(bytesIn(dir)).toBeLessThan((CLOSED_SEGMENTS.journal + 1) * SEGMENT_BYTES);
  const numbers = [...readJournal(dir)].map(({ reason }) => Number.parseInt(reason, 10));
  expect(numbers).toEqual(Array.from({ length: 62 }, (_, index) => 88 + index));
});

test("removals outlast any number of ADDs and DELs, with the ADD that ends their undo", () => {
  const dir = useDirectory();
  const journal = openJournal(dir, "test", expect.unreachable);
  function turnOver() {
    for (let segment = 0; segment <= CLOSED_SEGMENTS.journal + 1; segment++)
      journal([attachment("del", "passer-by", "x".repeat(SEGMENT_BYTES))]);
  }
  journal([attachment("add", "dead"), removal("dead"), removal("back"), removal("ordinary", { routine: true })]);
  turnOver();
  journal([attachment("add", "back"), attachment("del", "back"), attachment("add", "back")]);
  turnOver();

  const entries = [...readJournal(dir)].filter(({ id }) => id !== "passer-by");
  expect(entries.map(({ event, id }) => `${event} ${id}`)).toEqual(["remove dead", "remove back", "add back"]);
  expect(["dead", "back"].map((id) => changesSinceAdd(entries, id).removals.length)).toEqual([1, 0]);
});

test("the archive is bounded too", () => {
  const dir = useDirectory();
  const journal = openJournal(dir, "test", expect.unreachable);
  const segments = CLOSED_SEGMENTS.journal + CLOSED_SEGMENTS.archive;
  for (let number = 0; number < segments + 3; number++)
    journal([removal(`pod-${number}`, { reason: "x".repeat(SEGMENT_BYTES) })]);
  expect([...readJournal(dir)].map(({ id }) => id)).toEqual(
    Array.from({ length: segments }, (_, at) => `pod-${at + 3}`),
  );
});

test("a journal that cannot be written goes to stderr without the text of files", () => {
  const file = join(useDirectory(), "file");
  const said = [];
  writeFileSync(file, "");
  const files = [{ path: "/result", text: "hunter2", writtenMs: 0 }];
  openJournal(file, "gc", (text) => said.push(text))([removal("dead", { files })]);
  expect([said.join().includes('"path":"/result"'), said.join().includes("hunter2")]).toEqual([true, false]);
});

test("a follower gets each entry once, across a rotation and a line that is half written", () => {
  const dir = useDirectory();
  const journal = openJournal(dir, "ADD", expect.unreachable);
  const write = (reason) => journal([{ event: "warning", reason }]);
  let cursor = journalEnd(dir);
  function follow(end = journalEnd(dir)) {
    const read = readJournalBetween(dir, cursor, end, () => true);
    cursor = read.cursor;
    return read.entries.map(({ reason }) => reason[0]).join("");
  }
  write("a");
  const end = journalEnd(dir);
  write("b");
  expect([follow(end), follow(), follow()]).toEqual(["a", "b", ""]);
  write("c".repeat(SEGMENT_BYTES));
  expect(follow()).toBe("c");
  write("d".repeat(SEGMENT_BYTES));
  write("e");
  const line = `${JSON.stringify({ version: 1, time: "", trigger: "DEL", event: "warning", reason: "f" })}\n`;
  appendFileSync(join(dir, "journal.jsonl"), line.slice(0, 20));
  expect(follow()).toBe("de");
  appendFileSync(join(dir, "journal.jsonl"), line.slice(20));
  expect(follow()).toBe("f");
});
