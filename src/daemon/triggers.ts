// What makes `watch` start a round before it is due.

import { accessSync, constants } from "node:fs";
import { dirname, join } from "node:path";
import { distinct } from "../host/collections.ts";
import { attempt, hasCode, okValue } from "../host/failure.ts";
import { ABSENT, statesUnder } from "../host/files.ts";
import { libcFilesIn } from "../host/own-binary.ts";
import { hasLargeLegacyTable } from "../netfilter/iptables/legacy-table.ts";
import { addressesOf, goodRecords } from "../store/record.ts";
import { tallyPath } from "../store/store.ts";
import type { Env } from "../sweep/env.ts";

/** Returns whether anything has happened since the last call, or since the trigger was made. */
export type Trigger = () => boolean | Promise<boolean>;

/**
 * Compares the files' states at each call. inotify would follow an inode, and so miss a symlink's target and a
 * directory that is replaced or created later.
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

/**
 * The conflists, the portmap and ledger binaries, the stored mode, and the counters that each change to the rules
 * raises. A new file shows as a change of its directory.
 */
export function filesToWatch({ cni, settings }: Env): string[] {
  const { confDir, binDirs } = cni();
  const plugins = binDirs.flatMap((dir) => [join(dir, "portmap"), join(dir, "ledger")]);
  const tallies = (["removed", "reordered", "repaired"] as const).map((tally) => tallyPath(settings.dataDir, tally));
  const listed = attempt(() => [...statesUnder(confDir, 2).map(({ path }) => path), ...binDirs.flatMap(libcFilesIn)]);
  return distinct([confDir, ...(okValue(listed) ?? []), ...plugins, ...tallies, join(settings.dataDir, "mode")]);
}

/** Whether each link belonged to a pod that has had its DEL, and no rule leads to those pods' addresses any more. */
export async function haveLeftCleanly(linkIndexes: number[], { store, dataplane }: Env): Promise<boolean> {
  const { boot } = dataplane.now();
  const ended = goodRecords(store.readRecords()).filter((record) => record.deleted && record.boot === boot);
  const records = linkIndexes.flatMap((index) => ended.find(({ link }) => link?.index === index) ?? []);
  if (records.length < linkIndexes.length || hasLargeLegacyTable()) return false;
  const mappings = await dataplane.probeRuntimeMappings();
  // The probe skips the rules of the given ID, so a dummy ID makes the pod's own rules count too.
  const probes = await Promise.all(records.map((record) => dataplane.probeRules({ ...record, id: "-" })));
  return (
    !probes.some(({ isTarget }) => isTarget) && !mappings.some((leadsTo) => records.flatMap(addressesOf).some(leadsTo))
  );
}

/**
 * Notices a directory that was writable and has become read-only. One that never was writable does not count, because a
 * restart would not help.
 *
 * The pod sees the node's root read-only, with the CNI directories mounted writable on top. Such a mount disappears
 * when its directory is deleted, and a new directory in its place is read-only in the pod until the container restarts.
 */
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

/** For a directory that does not exist, tests the nearest parent that does. */
function isReadOnly(dir: string): boolean {
  try {
    accessSync(dir, constants.W_OK);
    return false;
  } catch (error) {
    return hasCode(error, ...ABSENT) ? isReadOnly(dirname(dir)) : hasCode(error, "EROFS");
  }
}
