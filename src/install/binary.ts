// Chooses where the plugin's binary goes, and puts it there while a runtime may be running it.

import { chmodSync, copyFileSync, fsyncSync, renameSync } from "node:fs";
import { dirname, join } from "node:path";
import { entryOf, neighbourOf } from "../cni/conflist.ts";
import { pluginTypesOf } from "../cni/ipam.ts";
import { findPlugin, ledgerFault } from "../cni/plugins.ts";
import type { Chain } from "../config/chains.ts";
import { distinct } from "../host/collections.ts";
import { attempt, messageOf } from "../host/failure.ts";
import { openFile, realPathOf, removeIfPresent, temporaryFor, withDescriptor } from "../host/files.ts";
import { isCopyOf, libcFilesIn, ownFiles } from "../host/own-binary.ts";
import type { Programs } from "../host/programs.ts";
import { isSameDir } from "../runtimes/layout.ts";
import type { CommandEnv } from "../sweep/env.ts";
import { linkToCopyOf, removeUnusedLibcs, usesOtherCopyThan } from "./libc.ts";

/**
 * Where `ledger` must be for this chain: beside each portmap (or other neighbouring plugin) that a runtime would find,
 * or in place of a `ledger` that it would find first. Throws if a new entry could keep pods from starting, as it would
 * if the runtime could not find the plugin.
 */
export function binariesFor({ layout }: CommandEnv, chain: Chain): string[] {
  const { known, possible } = layout.searchPathsOf(chain);
  const { binDir } = layout.named;
  const types = pluginTypesOf(chain).filter((type) => type !== "ledger");
  const everywhere = distinct([...known, ...possible].flat());
  // Multus looks in a directory of its own as well.
  const lacking = (searchPath: string[]) =>
    types.filter((type) => !findPlugin(chain.kind === "multus" ? everywhere : searchPath, type));
  const hasNeighbour = (searchPath: string[]) => findPlugin(searchPath, neighbourOf(chain)) !== undefined;
  const isNamed = (searchPath: string[]) => searchPath.length === 1 && searchPath[0] === binDir;
  // A chain that already has the entry is never refused, because an operator must always be able to switch it to report
  // mode.
  const isNew = !entryOf(chain, "ledger");
  const likely = [...known, ...possible.filter((searchPath) => lacking(searchPath).length === 0)].filter(hasNeighbour);
  const searchPaths = isNew || likely.length > 0 ? likely : possible.filter(hasNeighbour);

  function whyUnsafe(): string | undefined {
    const doubt = known.length === 0 && layout.whyInDoubt();
    if (doubt) return doubt;
    // An operator may name one of several directories, but a directory without any of the plugins is a mistake.
    if (binDir && known.some(isNamed) && !types.some((type) => findPlugin([binDir], type)))
      return `${binDir} has none of the plugins of ${chain.name}, and no runtime says that it looks there`;
    const partial = searchPaths.find((searchPath) => !isNamed(searchPath) && lacking(searchPath).length > 0);
    if (partial) return `the runtime looks in ${partial.join(", ")}, where there is no ${lacking(partial).join(", ")}`;
    return searchPaths.length === 0 && !binDir
      ? `none of ${everywhere.join(", ")} has all of ${types.join(", ")}`
      : undefined;
  }
  const why = isNew ? whyUnsafe() : undefined;
  if (why) throw new Error(`${chain.path} is left as it was: ${why}; name the runtime's CNI directory with --bin-dir`);

  const binaryIn = (searchPath: string[]) => {
    const dir = searchPath.find((each) => binDir && isSameDir(each, binDir));
    return (
      findPlugin(searchPath, "ledger") ??
      join(dir ?? dirname(findPlugin(searchPath, neighbourOf(chain)) ?? ""), "ledger")
    );
  };
  return withoutAliases([...(binDir ? [join(binDir, "ledger")] : []), ...searchPaths.map(binaryIn)]);
}

/** One path for each file, where a directory has two names. */
export const withoutAliases = (paths: string[]): string[] =>
  [...Map.groupBy(paths, (path) => realPathOf(dirname(path))).values()].flatMap(([first]) => first ?? []);

/** With `upgrades`, a working `ledger` is replaced too if it is of another build, or runs on another bundled libc. */
export async function needsCopy(programs: Programs, path: string, upgrades: boolean): Promise<boolean> {
  const { binary, libc } = ownFiles();
  if (!findPlugin([dirname(path)], "ledger") || (upgrades && !isCopyOf(binary, path))) return true;
  if (await ledgerFault(programs, path)) return true;
  return upgrades && libc !== undefined && usesOtherCopyThan(libc, path);
}

/**
 * Tests a temporary copy and then renames it, so a running plugin keeps its old file and no runtime sees a partial one.
 */
export async function placeOwnBinary(programs: Programs, path: string): Promise<void> {
  const { binary, libc } = ownFiles();
  const temporary = temporaryFor(path);
  try {
    // Done before the rename, because a call of the old plugin that is just starting has yet to load its library.
    attempt(() => removeUnusedLibcs(path));
    copyFileSync(binary, temporary);
    chmodSync(temporary, 0o755);
    // The node's own glibc is tried first, because it gets the node's security updates.
    let fault = await ledgerFault(programs, temporary);
    if (fault && libc) {
      linkToCopyOf(libc, temporary);
      fault = await ledgerFault(programs, temporary);
    }
    if (fault) throw new Error(fault);
    for (const file of [temporary, ...libcFilesIn(dirname(path))]) withDescriptor(openFile(file), fsyncSync);
    renameSync(temporary, path);
  } catch (error) {
    attempt(() => removeIfPresent(temporary));
    attempt(() => removeUnusedLibcs(path));
    throw new Error(`cannot put the plugin in ${dirname(path)}, where a runtime may look for it: ${messageOf(error)}`);
  }
}
