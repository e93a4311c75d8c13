// Small facts that one process leaves for the next. Each is a file of its own, replaced whole.

import { existsSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import * as z from "zod/mini";
import { forwardSchema } from "../cni/ports.ts";
import { MODES } from "../cni/settings.ts";
import { bootStampSchema } from "../host/boot-stamp.ts";
import { distinct, once } from "../host/collections.ts";
import { attempt, okValue } from "../host/failure.ts";
import { filesIn, readIfPresent, removeIfPresent, replaceFile, statesUnder } from "../host/files.ts";
import { decode, maybeText } from "../host/schema.ts";
import { jsonLine } from "../host/text.ts";
import { FORMAT_VERSION, storedRemoval } from "./formats.ts";
import { runtimeListedSchema } from "./record.ts";
import { FORMER_NOTE_DIRS } from "./upgrade.ts";

export interface Notes<Note> {
  /** Throws if they cannot be listed. */
  keys(): string[];
  /** Undefined if absent, damaged or of a newer format. For a caller to whom "none" is safe. */
  read(key: string): Note | undefined;
  /** Undefined only if absent. */
  readOrThrow(key: string): Note | undefined;
  write(key: string, note: Note): void;
  remove(key: string): void;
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
    read(key) {
      const note = attempt(() => readOrThrow(key));
      return okValue(note);
    },
    readOrThrow,
    write: (key, note) => replaceFile(`${dir}/${key}.json`, jsonLine({ version: FORMAT_VERSION, ...note })),
    remove: (key) => pathsOf(key).filter(existsSync).forEach(removeIfPresent),
  };
}

const stamp = () => ({ ...bootStampSchema().shape, time: maybeText() });
const entry = () => z.record(z.string(), z.unknown());

export type Installation = NonNullable<ReturnType<ReturnType<typeof openNotes>["installation"]["read"]>>;

export function openNotes(dataDir: string, { isReadOnly = false } = {}) {
  const notes: typeof notesIn = (name, schema) => {
    const opened = notesIn(`${dataDir}/${name}`, schema);
    return isReadOnly ? { ...opened, write: () => undefined, remove: () => undefined } : opened;
  };
  return {
    /** Work that a sweep has begun and not ended, so that the next can end it. */
    pending: notes("pending", () =>
      z.object({
        ...stamp(),
        /** The containers whose rules it is about to change. */
        ids: z.optional(z.array(z.string())),
        /** Those that need a second look. */
        removals: z.optional(z.array(storedRemoval())),
        /** A flush. */
        which: z.optional(z.enum(["forwarded", "all"])),
        forwards: z.optional(z.array(forwardSchema())),
      }),
    ),
    /**
     * An operator's last word on a container, by ID key. With `forced` nothing may bring its rules back. Any other file,
     * even a damaged one, is a hold that keeps sweeps off it.
     */
    overrides: notes("holds", () => z.object({ ...stamp(), id: z.string(), forced: z.optional(z.boolean()) })),
    /** What keeps coming up, and is in the journal already. */
    journalled: notes("journalled", () => z.extend(z.partial(z.object(stamp())), { removals: z.array(z.string()) })),
    /**
     * When something last happened: a good sweep (`any` one, a `node`-wide one, one of the `whole` table), the time-out of
     * a runtime's socket, a resync of kube-proxy, the `heartbeat` of a DaemonSet's watch, the sweep of a `check`, the last `look` of a DEL or a CHECK, or an
     * `uninstall` that has left the binary.
     */
    last: notes("sweeps", () =>
      z.object({
        ...stamp(),
        seconds: z.optional(z.number()),
        socket: maybeText(),
        mode: z.optional(z.enum(MODES)),
        veto: maybeText(),
        /** The spool of the call that looked. */
        spoolKey: maybeText(),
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
    /** What `ledger install` did, so that later commands need no flags and `watch` can do it again. */
    installation: notes("install", () =>
      z.object({
        confDir: z.string(),
        binDir: z.string(),
        binDirs: z.optional(z.array(z.string())),
        named: z.optional(z.object({ confDir: maybeText(), binDir: maybeText() })),
        entry: entry(),
        dropIn: z.optional(z.boolean()),
        /** False if the entry is the host's own. Earlier releases did not say. */
        byDaemonSet: z.optional(z.boolean()),
        /** The entry's keys that the DaemonSet's flags have set. */
        givenKeys: z.optional(z.array(z.string())),
        /** Somebody else's entry that the DaemonSet has found, and gives back when it leaves. */
        inherited: z.optional(entry()),
        /** How many times in a row `watch` has written an entry that did not last, and when it did so last. */
        rewrites: z.optional(z.object({ ...stamp(), count: z.int() })),
      }),
    ),
    /** The edits of an install that no runtime has confirmed yet, or with `failure` of one that was rolled back. */
    rollback: notes("rollback", () =>
      z.object({
        ...stamp(),
        edits: z.array(z.object({ path: z.string(), before: maybeText(), after: maybeText() })),
        failure: maybeText(),
      }),
    ),
  };
}
