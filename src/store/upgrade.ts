// All that earlier releases stored differently, and how it is read today. test/fixtures/formats has a sample of each.

import type { Platform } from "../config/platforms.ts";

/** By its present directory: where a kind of note used to be kept, and the fields that each such directory implied. */
export const FORMER_NOTE_DIRS: Record<string, Record<string, object>> = {
  pending: { flows: {} },
  holds: { forced: { forced: true } },
  journalled: { failed: {}, reported: {} },
  sweeps: { hung: {}, resyncs: {} },
};

/** The first release stored a reason without a code. */
export const withCode = <Stored extends { code?: string }>(stored: Stored) => ({
  ...stored,
  code: stored.code ?? "uncoded",
});

/** The first release did not note whether a directory was given or guessed. One that it would not guess counts as given. */
export function namedDirsIn(
  note: { confDir: string; binDir: string; named?: { confDir?: string; binDir?: string } } | undefined,
  platform: Platform,
) {
  return (
    note?.named ?? {
      confDir: note?.confDir === platform.confDir ? undefined : note?.confDir,
      binDir: platform.binDirs.includes(note?.binDir ?? "") ? undefined : note?.binDir,
    }
  );
}

/** An earlier DaemonSet marked neither its entry nor its note. So an entry counts as its own if such a note has it. */
export const isEarlierDaemonSetEntry = (entry: unknown, note?: { entry: unknown; byDaemonSet?: boolean }): boolean =>
  note !== undefined &&
  note.byDaemonSet === undefined &&
  process.getBuiltinModule("node:util").isDeepStrictEqual(entry, note.entry);
