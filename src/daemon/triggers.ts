// What makes `watch` look before its next round is due.

import { accessSync, constants } from "node:fs";
import { dirname, join } from "node:path";
import { distinct } from "../host/collections.ts";
import { attempt, hasCode } from "../host/failure.ts";
import { ABSENT, statesUnder } from "../host/files.ts";
import { libcFilesIn } from "../host/own-binary.ts";
import { hasLargeLegacyTable } from "../netfilter/iptables/legacy-table.ts";
import { addressesOf, goodRecords } from "../store/record.ts";
import { tallyPath } from "../store/store.ts";
import type { Env } from "../sweep/env.ts";

/** Returns whether anything has happened since the last call, or since the first. */
export type Trigger = () => boolean | Promise<boolean>;

/**
 * Files are compared, not watched. inotify follows an inode, so it misses a symlink's target, and a directory that is
 * replaced or made later.
 */
export function onFileChange(paths: string[]): Trigger {
  const current = () => JSON.stringify(paths.map((path) => attempt(() => statesUnder(path))));
  let last = current();
  return () => {
    const before = last;
    last = current();
    return last !== before;
  };
}

/** The chains, the two plugins, the stored mode, and the counters that changes to the rules raise. A new file shows in its directory. */
export function filesToWatch({ cni, settings }: Env): string[] {
  const { confDir, binDirs } = cni();
  const plugins = binDirs.flatMap((dir) => [join(dir, "portmap"), join(dir, "ledger")]);
  const tallies = (["removed", "reordered", "repaired"] as const).map((tally) => tallyPath(settings.dataDir, tally));
  const listed = attempt(() => [...statesUnder(confDir, 2).map(({ path }) => path), ...binDirs.flatMap(libcFilesIn)]);
  return distinct([
    confDir,
    ...(listed.ok ? listed.value : []),
    ...plugins,
    ...tallies,
    join(settings.dataDir, "mode"),
  ]);
}

/** Whether each of these links was that of a pod which has had its DEL, and to whose addresses no rule leads any more. */
export async function haveLeftCleanly(linkIndexes: number[], { store, dataplane }: Env): Promise<boolean> {
  const { boot } = dataplane.now();
  const ended = goodRecords(store.readRecords()).filter((record) => record.deleted && record.boot === boot);
  const records = linkIndexes.flatMap((index) => ended.find(({ link }) => link?.index === index) ?? []);
  if (records.length < linkIndexes.length || hasLargeLegacyTable()) return false;
  const mappings = await dataplane.probeMappings();
  // Probed under no ID, so that the pod's own rules count too.
  const probes = await Promise.all(records.map((record) => dataplane.probeRules({ ...record, id: "-" })));
  return (
    !probes.some(({ isTarget }) => isTarget) && !mappings.some((leadsTo) => records.flatMap(addressesOf).some(leadsTo))
  );
}

// A pod sees the node's root read-only, with the CNI directories mounted writable on top. Such a mount goes when its
// directory is deleted, and what is made in its place is read-only here. Only a new container gets it mounted again.

/** For one that does not exist, whether it could not be made. */
function isReadOnly(dir: string): boolean {
  try {
    accessSync(dir, constants.W_OK);
    return false;
  } catch (error) {
    return hasCode(error, ...ABSENT) ? isReadOnly(dirname(dir)) : hasCode(error, "EROFS");
  }
}

/** One that was read-only from the start does not count, since a restart would not help. */
export function trackMounts() {
  const writable = new Set<string>();
  return {
    note({ cni, settings }: Env): void {
      const { confDir, binDirs } = cni();
      for (const dir of [settings.dataDir, confDir, ...binDirs]) if (!isReadOnly(dir)) writable.add(dir);
    },
    lost: (): string | undefined => [...writable].find(isReadOnly),
  };
}
