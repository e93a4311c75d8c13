// Reads what earlier releases stored in another form. test/fixtures/formats has a sample of each form.

import type { Platform } from "../config/platforms.ts";

/**
 * For each directory of notes: the directories in which earlier releases kept those notes, and the fields that each of
 * them implied.
 */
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

/**
 * The directories that the operator named at install. The first release did not store whether a directory was named or
 * guessed, so a directory counts as named if it is not the platform's default.
 */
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

/**
 * The DaemonSet of earlier releases marked neither its entry nor its install note. So an entry counts as the
 * DaemonSet's if an unmarked note has the same entry.
 */
export const isEarlierDaemonSetEntry = (entry: unknown, note?: { entry: unknown; byDaemonSet?: boolean }): boolean =>
  note !== undefined &&
  note.byDaemonSet === undefined &&
  process.getBuiltinModule("node:util").isDeepStrictEqual(entry, note.entry);
