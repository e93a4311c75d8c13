// The plugin's binary, which a runtime may be running at that very moment.

import { chmodSync, copyFileSync, fsyncSync, renameSync } from "node:fs";
import { dirname, join } from "node:path";
import { findPlugin, ledgerFault } from "../cni/plugins.ts";
import type { Chain } from "../config/chains.ts";
import { attempt, messageOf } from "../host/attempt.ts";
import { distinct } from "../host/collections.ts";
import { openFile, realPathOf, removeIfPresent, temporaryFor, withDescriptor } from "../host/files.ts";
import type { Programs } from "../host/programs.ts";
import { isSameBuild, OWN_BINARY } from "../host/seal.ts";
import type { CommandEnv } from "../sweep/env.ts";

/**
 * Where `ledger` must be for this chain: beside each portmap that a caller would find, and in place of any other `ledger`
 * that one would find first.
 */
export function binariesFor({ layout }: CommandEnv, chain: Chain): string[] {
  const { known, possible } = layout.searchPathsOf(chain);
  const paths = [...known, ...possible].flatMap((searchPath) => {
    const portmap = findPlugin(searchPath, "portmap");
    return portmap ? [findPlugin(searchPath, "ledger") ?? join(dirname(portmap), "ledger")] : [];
  });
  const { binDir } = layout.named;
  const all = [...(binDir ? [join(binDir, "ledger")] : []), ...paths];
  if (all.length === 0) {
    const searched = distinct([...known, ...possible].flat()).join(", ");
    throw new Error(`portmap is in none of ${searched}; name the CNI directory with --bin-dir`);
  }
  return withoutAliases(all);
}

/** One path for each file, where a directory has two names. */
export const withoutAliases = (paths: string[]): string[] =>
  [...Map.groupBy(paths, (path) => realPathOf(dirname(path))).values()].flatMap(([first]) => first ?? []);

/** With `upgrades`, a sound `ledger` of another build is replaced too. */
export async function needsCopy(programs: Programs, path: string, upgrades: boolean): Promise<boolean> {
  if (!findPlugin([dirname(path)], "ledger") || (upgrades && !isSameBuild(path, OWN_BINARY))) return true;
  return (await ledgerFault(programs, path)) !== undefined;
}

/** By rename, once the copy has run there: a running plugin keeps its old file, and no runtime meets half a binary. */
export async function placeOwnBinary(programs: Programs, path: string): Promise<void> {
  const temporary = temporaryFor(path);
  try {
    copyFileSync(OWN_BINARY, temporary);
    chmodSync(temporary, 0o755);
    withDescriptor(openFile(temporary), fsyncSync);
    const fault = await ledgerFault(programs, temporary);
    if (fault) throw new Error(fault);
    renameSync(temporary, path);
  } catch (error) {
    attempt(() => removeIfPresent(temporary));
    throw new Error(`cannot put the plugin in ${dirname(path)}, where a runtime may look for it: ${messageOf(error)}`);
  }
}
