// The data directory, in memory.
import { idKey } from "../../src/store/record.ts";
import { momentOf } from "./world.ts";

const NOTES = ["pending", "overrides", "journalled", "last", "listed", "installation", "hostMode"];

export const recordPath = ({ id, ifname }) => `/${idKey(id)}-${ifname}`;

export function notesIn(world, kind) {
  if (!world.notes.has(kind)) world.notes.set(kind, new Map());
  return world.notes.get(kind);
}

/** `fails(source)` tells whether that source fails at this moment. `writer` marks this run's journal entries. */
export function simulatedStore(world, fails, writer, queue) {
  const listing =
    (read) =>
    (...args) => {
      if (fails("ledger")) throw new Error("the ledger failed");
      return read(...args);
    };
  const notes = (kind) => ({
    keys: listing(() => [...notesIn(world, kind).keys()]),
    read: (key) => notesIn(world, kind).get(key),
    readOrThrow: (key) => notesIn(world, kind).get(key),
    write: (key, note) => notesIn(world, kind).set(key, note),
    remove: (key) => notesIn(world, kind).delete(key),
  });
  const writeRecord = (record) =>
    world.records.set(recordPath(record), { path: recordPath(record), state: "good", record });

  return {
    ...Object.fromEntries(NOTES.map((kind) => [kind, notes(kind)])),
    journal: (events) =>
      world.journal.push(...events.map((event) => ({ ...event, writer, time: momentOf(world).time }))),
    readJournal: ({ id, where = (entry) => !id || entry.id === id } = {}) => world.journal.filter(where).values(),
    readRecords: listing(() => [...world.records.values()]),
    readRecordsWithPorts: listing(() => [...world.records.values()].filter(({ record }) => record?.ports.length !== 0)),
    readRecord: (attachment) => world.records.get(recordPath(attachment)),
    writeRecord,
    createRecord: (record) => !world.records.has(recordPath(record)) && Boolean(writeRecord(record)),
    dropRecord: (file) => world.records.get(file.path) === file && world.records.delete(file.path),
    removeAbandonedFiles: () => undefined,
    raiseTally: () => undefined,
    // No lock is taken, which is what two holders come to.
    withLock: (_, action) => action({ lost: () => false }),

    openSpool: listing(queue.open),
  };
}
