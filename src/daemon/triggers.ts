// What makes `watch` look before its next round is due.

import { join } from "node:path";
import { chainFilesIn } from "../config/conf-dir.ts";
import { attempt } from "../host/attempt.ts";
import { stateOf } from "../host/files.ts";
import { libcFilesIn } from "../host/own-files.ts";
import { tallyPath } from "../store/tally.ts";
import type { Env } from "../sweep/env.ts";

/** Returns whether anything has happened since the last call, or since the first. */
export type Trigger = () => boolean;

/**
 * Files are compared, not watched. inotify follows an inode, so it misses a symlink's target, and a directory that is
 * replaced or made later.
 */
export function onFileChange(paths: () => string[]): Trigger {
  const current = () => JSON.stringify(attempt(() => paths().map(stateOf)));
  let last = current();
  return () => {
    const before = last;
    last = current();
    return last !== before;
  };
}

/** The chains, the two plugins, and the counters that changes to the rules raise. */
export function filesToWatch({ cni, settings }: Env): () => string[] {
  const { confDir, binDirs } = cni();
  const plugins = binDirs.flatMap((dir) => [join(dir, "portmap"), join(dir, "ledger")]);
  const tallies = (["removed", "reordered", "repaired"] as const).map((tally) => tallyPath(settings.dataDir, tally));
  return () => [...chainFilesIn(confDir), ...plugins, ...binDirs.flatMap(libcFilesIn), ...tallies];
}
