// Removes and restores whole files of host-local's, libcni's and netavark's.

import { utimesSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Deadline } from "../host/clock.ts";
import { createIfAbsent, readDated, removeIfPresent } from "../host/files.ts";
import { withFlock } from "../host/flock.ts";
import type { RemovedFile } from "./attachment.ts";

async function each(
  deadline: Deadline,
  files: RemovedFile[],
  change: (file: RemovedFile) => boolean,
): Promise<RemovedFile[]> {
  const changed = [];
  for (const [lock, some] of Map.groupBy(files, ({ path, isLease, lock }) =>
    isLease ? join(dirname(path), "lock") : lock,
  ))
    changed.push(...(lock ? await withFlock(lock, deadline, () => some.filter(change)) : some.filter(change)));
  return changed;
}

/** Only those that have not been written since they were judged. Returns them. */
export const removeFiles = (deadline: Deadline, files: RemovedFile[]): Promise<RemovedFile[]> =>
  each(deadline, files, ({ path, writtenMs }) => {
    const isUnchanged = readDated(path)?.writtenMs === writtenMs;
    if (isUnchanged) removeIfPresent(path);
    return isUnchanged;
  });

/** A newer file of the same name stays. Returns those that were absent. */
export const restoreFiles = (deadline: Deadline, files: RemovedFile[]): Promise<RemovedFile[]> =>
  each(deadline, files, ({ path, text, writtenMs, lock }) => {
    const wasAbsent = createIfAbsent(path, text);
    // Its time tells which container had an address last.
    if (wasAbsent && lock) utimesSync(path, writtenMs / 1000, writtenMs / 1000);
    return wasAbsent;
  });
