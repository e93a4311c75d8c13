// Removes and restores whole files that belong to host-local, libcni or netavark.

import { utimesSync } from "node:fs";
import { dirname, join } from "node:path";
import type { Deadline } from "../host/clock.ts";
import { createIfAbsent, readDated, removeIfPresent } from "../host/files.ts";
import { withFlock } from "../host/flock.ts";
import type { RemovedFile } from "./attachment.ts";

/** Removes the files that have not been written since they were judged, and returns them. */
export const removeFiles = (deadline: Deadline, files: RemovedFile[]): Promise<RemovedFile[]> =>
  changeUnderLock(deadline, files, ({ path, writtenMs }) => {
    const isUnchanged = readDated(path)?.writtenMs === writtenMs;
    if (isUnchanged) removeIfPresent(path);
    return isUnchanged;
  });

/** Restores the files that are absent, and returns them. A newer file of the same name stays. */
export const restoreFiles = (deadline: Deadline, files: RemovedFile[]): Promise<RemovedFile[]> =>
  changeUnderLock(deadline, files, ({ path, text, writtenMs, lock }) => {
    const wasAbsent = createIfAbsent(path, text);
    // Restore the time of a writer's file too, because it shows which container had an address last.
    if (wasAbsent && lock) utimesSync(path, writtenMs / 1000, writtenMs / 1000);
    return wasAbsent;
  });

/** Changes each file under its program's lock, if there is one. Returns the files for which `change` returned true. */
async function changeUnderLock(
  deadline: Deadline,
  files: RemovedFile[],
  change: (file: RemovedFile) => boolean,
): Promise<RemovedFile[]> {
  const lockOf = ({ path, isLease, lock }: RemovedFile) => (isLease ? join(dirname(path), "lock") : lock);
  const changed = [];
  for (const [lock, group] of Map.groupBy(files, lockOf))
    changed.push(...(lock ? await withFlock(lock, deadline, () => group.filter(change)) : group.filter(change)));
  return changed;
}
