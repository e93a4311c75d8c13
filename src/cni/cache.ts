// libcni's result cache: one file for each attachment. Some runtimes leak one for every pod, so there can be 100,000.

import { lstatSync } from "node:fs";
import { join } from "node:path";
import * as z from "zod/mini";
import { memoized } from "../host/collections.ts";
import { attempt, okValue } from "../host/failure.ts";
import { namesIn, readDated } from "../host/files.ts";
import { decode, nullableList } from "../host/schema.ts";
import { type CachedAttachment, type CacheFile, summarizeResult, wireResult } from "./attachment.ts";
import { type Conflist, parseConflist, servesHostPorts } from "./conflist.ts";
import { nameSchema, workloadOf } from "./names.ts";
import { mappingsFrom, wireMappings } from "./ports.ts";

const cacheFile = z.object({
  kind: z.literal("cniCacheV1"),
  containerId: nameSchema(),
  ifName: z.string(),
  networkName: nameSchema(),
  config: z.string(),
  netns: z.optional(z.string()),
  cniArgs: nullableList(z.array(z.string())),
  capabilityArgs: z.nullish(z.object({ portMappings: wireMappings })),
  result: wireResult,
});

/** A file is named NETWORK-ID-INTERFACE and each part may have hyphens, so only a hash or a UUID can be found in it. */
const idInName = (name: string) =>
  /-([0-9a-f]{64}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})-.{1,15}$/.exec(name)?.[1];

/** A node runs fewer pods than this, so most files in a larger directory have leaked. */
const MOST_UNWANTED = 1000;

/**
 * All cached attachments except loopbacks. With `wantedIds`, other containers' files are skipped in a large directory.
 * That is safe, because they could only be evidence that a wanted container is dead.
 */
export function readResultCache(cacheDirs: string[], wantedIds?: string[]): CachedAttachment[] {
  const wanted = wantedIds && new Set([undefined, ...wantedIds.map((id) => idInName(`-${id}-eth0`))]);
  return cacheDirs.flatMap((dir) => {
    const names = namesIn(dir).filter((name) => !name.endsWith("-lo"));
    const chosen = wanted && names.length > MOST_UNWANTED ? names.filter((name) => wanted.has(idInName(name))) : names;
    return readNamed(dir, chosen).flatMap(({ cached }) => cached ?? []);
  });
}

/** Every file that is named as libcni names its results. */
export const readCacheFiles = (cacheDirs: string[]): CacheFile[] =>
  cacheDirs.flatMap((dir) => {
    const names = new Set(namesIn(dir));
    const parsed = parsedIn(dir);
    for (const name of parsed.keys()) if (!names.has(name)) parsed.delete(name);
    return readNamed(dir, [...names]);
  });

/** For each directory and file name, what `watch` has parsed in earlier rounds. */
const parsedIn = memoized((_dir: string) => new Map<string, { version: string; file?: CacheFile }>());

function readNamed(dir: string, names: string[]): CacheFile[] {
  const parsed = parsedIn(dir);
  // A node's results share a few conflists, which are most of their size.
  const conflistIn = memoized(decodeConflist);
  return names.flatMap((name) => {
    const stats = lstatSync(join(dir, name), { throwIfNoEntry: false });
    if (!stats?.isFile()) return [];
    const version = `${stats.ino} ${stats.size} ${stats.ctimeMs}`;
    if (parsed.get(name)?.version !== version)
      parsed.set(name, { version, file: readCacheFile(dir, name, conflistIn) });
    return parsed.get(name)?.file ?? [];
  });
}

function readCacheFile(dir: string, name: string, conflistIn: typeof decodeConflist): CacheFile | undefined {
  const path = join(dir, name);
  const { text, writtenMs = 0 } = readDated(path) ?? {};
  if (text === undefined) return undefined;
  const cached = parseCacheFile(text, writtenMs, conflistIn);
  const id = cached?.id ?? idInName(name);
  const hasLibcniName = cached ? name === `${cached.network}-${id}-${cached.ifname}` : Boolean(id);
  if (!hasLibcniName) return undefined;
  const isJson = cached || attempt(() => JSON.parse(text)).ok;
  const damage = text === "" ? "empty" : "corrupt";
  return { path, writtenMs, id, cached, damage: isJson ? undefined : damage };
}

function decodeConflist(base64: string): Conflist | undefined {
  const decoded = attempt(() => parseConflist(Buffer.from(base64, "base64").toString()));
  return okValue(decoded);
}

/** Undefined for a file that libcni is still writing, and for the bare result that it kept before 0.8. */
export function parseCacheFile(
  text: string,
  writtenMs: number,
  conflistIn = decodeConflist,
): CachedAttachment | undefined {
  const parsed = attempt(() => decode(cacheFile, text));
  if (!parsed.ok) return undefined;
  const { containerId, ifName, networkName, config, netns, cniArgs, capabilityArgs, result } = parsed.value;
  const conflist = conflistIn(config);
  const summary = summarizeResult(result, ifName);
  return {
    id: containerId,
    ifname: ifName,
    network: networkName,
    ...workloadOf(cniArgs ?? []),
    ...summary,
    sandboxPath: netns || summary.sandboxPath,
    // The runtime offers its mappings to every network, also to one that serves them without portmap.
    mappings: servesHostPorts(conflist) ? mappingsFrom(capabilityArgs?.portMappings) : [],
    askedFor: mappingsFrom(capabilityArgs?.portMappings),
    conflist,
    writtenMs,
  };
}
