// Small facts that one process leaves for the next. Each is a file of its own, replaced whole.

import { existsSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import * as z from "zod/mini";
import { forwardSchema } from "../cni/ports.ts";
import { MODES } from "../cni/settings.ts";
import { bootStampSchema, momentSchema } from "../host/boot-stamp.ts";
import { distinct, once } from "../host/collections.ts";
import { attempt, okValue } from "../host/failure.ts";
import { filesIn, readIfPresent, removeIfPresent, replaceFile, statesUnder } from "../host/files.ts";
import { decode, maybeText } from "../host/schema.ts";
import { jsonLine } from "../host/text.ts";
import { FORMAT_VERSION, outageSchema, storedRemoval } from "./formats.ts";
import { runtimeListedSchema } from "./record.ts";
import { FORMER_NOTE_DIRS } from "./upgrade.ts";

export interface Notes<Note> {
  /** Throws if the notes cannot be listed. */
  keys(): string[];
  /** Undefined if the note is absent, damaged or of a newer format. Use it only where "no note" is a safe answer. */
  read(key: string): Note | undefined;
  /** Undefined only if the note is absent. */
  readOrThrow(key: string): Note | undefined;
  write(key: string, note: Note): void;
  remove(key: string): void;
}

const stamp = () => ({ ...bootStampSchema().shape, time: maybeText() });
const entry = () => z.record(z.string(), z.unknown());

export type Installation = NonNullable<ReturnType<ReturnType<typeof openNotes>["installation"]["read"]>>;

export type Outages = NonNullable<ReturnType<ReturnType<typeof openNotes>["outages"]["read"]>>;

export function openNotes(dataDir: string, { isReadOnly = false } = {}) {
  const notes: typeof notesIn = (name, schema) => {
    const opened = notesIn(`${dataDir}/${name}`, schema);
    return isReadOnly ? { ...opened, write: () => undefined, remove: () => undefined } : opened;
  };
  return {
    /** Work that a sweep has begun and not finished, so that the next sweep can finish it. */
    pending: notes("pending", () =>
      z.object({
        ...stamp(),
        /** The containers whose rules the sweep is about to remove. */
        ids: z.optional(z.array(z.string())),
        /** The removals that need a recheck. */
        removals: z.optional(z.array(storedRemoval())),
        /** `which` and `forwards` describe a conntrack flush. */
        which: z.optional(z.enum(["forwarded", "all"])),
        forwards: z.optional(z.array(forwardSchema())),
      }),
    ),
    /**
     * An operator's latest decision about a container, by ID key. With `forced`, nothing may restore its rules. Any
     * other file, even a damaged one, is a hold, which stops sweeps from changing its rules.
     */
    overrides: notes("holds", () => z.object({ ...stamp(), id: z.string(), forced: z.optional(z.boolean()) })),
    /** The keys of changes that come up in every sweep and are in the journal already. */
    journalled: notes("journalled", () => z.extend(z.partial(z.object(stamp())), { removals: z.array(z.string()) })),
    /**
     * When something last happened, by key:
     * - `any`: a complete sweep without problems. `node`: one by a command. `whole`: one that listed the whole table.
     * - `look`: a DEL or a CHECK looked for dead pods. `check`: a CHECK swept.
     * - `heartbeat`: the DaemonSet's watch was running.
     * - `uninstall`: an uninstall left the binary in place.
     * Other keys note the time-out of a runtime's socket, or a resync of kube-proxy.
     */
    last: notes("sweeps", () =>
      z.object({
        ...stamp(),
        seconds: z.optional(z.number()),
        socket: maybeText(),
        /** The heartbeat's mode, and the `DesiredState` that it follows from. */
        mode: z.optional(z.enum(MODES)),
        because: maybeText(),
        label: z.optional(z.enum([...MODES, "unset"])),
        unwanted: maybeText(),
        veto: maybeText(),
        /** The verb and the spool key of the calls that a look covers. */
        lookedFor: maybeText(),
        /** What looked dead when a CHECK swept. */
        suspects: z.optional(z.array(z.string())),
      }),
    ),
    /** The mode of a host that has no conflist to hold one. */
    hostMode: notes("mode", () => z.object({ mode: z.enum(MODES) })),
    /** Which runtime has listed which recorded container. */
    listed: notes("listed", () =>
      z.object({
        ...stamp(),
        sightings: z.array(runtimeListedSchema()),
      }),
    ),
    /** How far `watch` has reported the journal. */
    followed: notes("followed", () => z.object({ inode: z.number(), offset: z.int() })),
    /** When `watch` last diagnosed the node, and the outages that were going on then. */
    outages: notes("outages", () =>
      z.object({
        checked: momentSchema(),
        open: z.array(
          z.extend(outageSchema(), {
            start: momentSchema(),
            /** The checks that could not run while the outage was seen, and so are not needed to see its end. */
            unchecked: z.array(z.string()),
            isJournalled: z.boolean(),
          }),
        ),
      }),
    ),
    /** What `ledger install` did, so that later commands need no flags and `watch` can do it again. */
    installation: notes("install", () =>
      z.object({
        confDir: z.string(),
        binDir: z.string(),
        binDirs: z.optional(z.array(z.string())),
        named: z.optional(z.object({ confDir: maybeText(), binDir: maybeText() })),
        entry: entry(),
        dropIn: z.optional(z.boolean()),
        /**
         * False if the entry was installed on the host and not by the DaemonSet. Earlier releases did not store this.
         */
        byDaemonSet: z.optional(z.boolean()),
        /** The entry's keys that the DaemonSet's flags have set. */
        givenKeys: z.optional(z.array(z.string())),
        /** The entry that the DaemonSet found in place, and restores when it is removed. */
        inherited: z.optional(entry()),
        /** How many times in a row `watch` has written an entry that was then overwritten, and when it last did. */
        rewrites: z.optional(z.object({ ...stamp(), count: z.int() })),
      }),
    ),
    /** The edits of an install that no runtime has confirmed yet. With `failure`, the install was rolled back. */
    rollback: notes("rollback", () =>
      z.object({
        ...stamp(),
        edits: z.array(z.object({ path: z.string(), before: maybeText(), after: maybeText() })),
        failure: maybeText(),
      }),
    ),
  };
}

function notesIn<Schema extends z.ZodMiniObject>(dir: string, schema: () => Schema): Notes<z.output<Schema>> {
  const stored = once(() => z.intersection(z.object({ version: z.literal(FORMAT_VERSION) }), schema()));
  const formerly = FORMER_NOTE_DIRS[basename(dir)] ?? {};
  const dirs = [dir, ...Object.keys(formerly).map((name) => join(dirname(dir), name))];
  const pathsOf = (key: string) => dirs.map((each) => `${each}/${key}.json`);

  function readOrThrow(key: string) {
    const [path] = pathsOf(key).flatMap((each) => statesUnder(each).map((state) => state.path));
    const text = path && readIfPresent(path);
    if (!path || text === undefined) return undefined;
    const note = attempt(() => decode(stored(), text));
    if (!note.ok) throw new Error(`${path}: ${note.error.message}`);
    return { ...note.value, ...formerly[basename(dirname(path))] };
  }

  return {
    keys: () => distinct(dirs.flatMap(filesIn).flatMap((name) => /^(.*)\.json$/.exec(name)?.[1] ?? [])),
    read: (key) => okValue(attempt(() => readOrThrow(key))),
    readOrThrow,
    write: (key, note) => replaceFile(`${dir}/${key}.json`, jsonLine({ version: FORMAT_VERSION, ...note })),
    remove: (key) => pathsOf(key).filter(existsSync).forEach(removeIfPresent),
  };
}
