// Small facts that one process leaves for the next. Each is a file of its own, replaced whole.

import * as z from "zod/mini";
import { decode } from "../cni/schema.ts";
import { attempt } from "../host/attempt.ts";
import { once } from "../host/collections.ts";
import { filesIn, readText, removeIfPresent, replaceFile } from "../host/files.ts";
import { jsonLine } from "../host/text.ts";
import { bootStamp, FORMAT_VERSION, forward, maybeText, storedRemoval } from "./formats.ts";

export interface Notes<Note> {
  /** Throws if they cannot be listed. */
  keys(): string[];
  /** Undefined if absent, damaged or of a newer format: every note has a safe meaning for "none". */
  read(key: string): Note | undefined;
  write(key: string, note: Note): void;
  remove(key: string): void;
}

function notes<Schema extends z.ZodMiniObject>(dir: string, schema: () => Schema): Notes<z.output<Schema>> {
  const stored = once(() => z.intersection(z.object({ version: z.literal(FORMAT_VERSION) }), schema()));
  const pathOf = (key: string) => `${dir}/${key}.json`;
  return {
    keys: () =>
      filesIn(dir)
        .filter((name) => name.endsWith(".json"))
        .map((name) => name.slice(0, -".json".length)),
    read(key) {
      const text = attempt(() => readText(pathOf(key)));
      const note = text.ok ? attempt(() => decode(stored(), text.value)) : text;
      return note.ok ? note.value : undefined;
    },
    write: (key, note) => replaceFile(pathOf(key), jsonLine({ version: FORMAT_VERSION, ...note })),
    remove: (key) => removeIfPresent(pathOf(key)),
  };
}

const stamp = () => ({ ...bootStamp(), time: z.optional(z.string()) });
const operatorsWord = () => z.object({ ...stamp(), id: z.string() });

export const openNotes = (dataDir: string) => ({
  /** Removals that have not had their second look, by batch. */
  pending: notes(`${dataDir}/pending`, () => z.object({ ...stamp(), removals: z.array(storedRemoval()) })),
  /** UDP flows that are still to be flushed, by batch. */
  flows: notes(`${dataDir}/flows`, () =>
    z.object({ ...stamp(), which: z.enum(["forwarded", "all"]), forwards: z.array(forward()) }),
  ),
  /** Hashes of the removals that are in the journal and have failed. */
  failed: notes(`${dataDir}/failed`, () => z.object({ ...stamp(), removals: z.array(z.string()) })),
  /** Containers that `ledger undo` keeps sweeps off, by ID key. The file's existence is the hold. */
  holds: notes(`${dataDir}/holds`, operatorsWord),
  /** Containers whose rules `ledger gc --force` removed and nothing may bring back, in the same way. */
  forced: notes(`${dataDir}/forced`, operatorsWord),
  /** Which runtime has listed which recorded container. */
  listed: notes(`${dataDir}/listed`, () =>
    z.object({
      ...stamp(),
      sightings: z.array(
        z.object({ id: z.string(), socket: z.string(), uptime: z.number(), answeredBy: z.optional(z.number()) }),
      ),
    }),
  ),
  /** Runtime sockets that lately ran into the deadline. */
  hung: notes(`${dataDir}/hung`, () => z.object({ ...stamp(), socket: z.string() })),
  /** When a sweep last ended well: `any` one, a `node`-wide one, and one that listed the `whole` table. */
  sweeps: notes(`${dataDir}/sweeps`, () => z.object({ ...bootStamp(), time: z.string(), seconds: z.number() })),
  /** What report mode has already put in the journal. */
  reported: notes(`${dataDir}/reported`, () => z.object({ removals: z.array(z.string()) })),
  /** When kube-proxy was last made to resync, by iptables mode and family. */
  resyncs: notes(`${dataDir}/resyncs`, () => z.object(stamp())),
  /** How far `watch` has reported the journal. */
  followed: notes(`${dataDir}/followed`, () => z.object({ inode: z.number(), offset: z.int() })),
  /** What `ledger install` did, so that later commands need no flags and `watch` can do it again. */
  installation: notes(`${dataDir}/install`, () =>
    z.object({
      confDir: z.string(),
      binDir: z.string(),
      binDirs: z.optional(z.array(z.string())),
      named: z.optional(z.object({ confDir: maybeText(), binDir: maybeText() })),
      entry: z.record(z.string(), z.unknown()),
      dropIn: z.optional(z.boolean()),
    }),
  ),
  /** The edits of an install that no runtime has confirmed yet, or with `failure` of one that was rolled back. */
  rollback: notes(`${dataDir}/rollback`, () =>
    z.object({
      ...stamp(),
      edits: z.array(z.object({ path: z.string(), before: maybeText(), after: maybeText() })),
      failure: maybeText(),
    }),
  ),
});
