// What makes `watch` look before its next round is due.

import { join } from "node:path";
import { distinct } from "../host/collections.ts";
import { attempt } from "../host/failure.ts";
import { statesUnder } from "../host/files.ts";
import { libcFilesIn } from "../host/own-files.ts";
import { hasLargeLegacyTable } from "../netfilter/iptables/legacy-table.ts";
import { addressesOf, goodRecords } from "../store/record.ts";
import { tallyPath } from "../store/tally.ts";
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
