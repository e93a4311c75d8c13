// libcni's result cache: one file for each attachment.

import { join } from "node:path";
import * as z from "zod/mini";
import { attempt } from "../host/attempt.ts";
import { filesIn, readDated } from "../host/files.ts";
import { workloadOf } from "./args.ts";
import type { CachedAttachment, CacheFile } from "./attachment.ts";
import { parseConflist, servesHostPorts } from "./conflist.ts";
import { mappingsFrom, wireMappings } from "./ports.ts";
import { summarizeResult, wireResult } from "./result.ts";
import { decode, name } from "./schema.ts";

const cacheFile = z.object({
  kind: z.literal("cniCacheV1"),
  containerId: name(),
  ifName: z.string(),
  networkName: name(),
  config: z.string(),
  netns: z.optional(z.string()),
  cniArgs: z.nullish(z.array(z.array(z.string()))),
  capabilityArgs: z.nullish(z.object({ portMappings: wireMappings })),
  result: wireResult,
});

export const readResultCache = (cacheDirs: string[]): CachedAttachment[] =>
  readCacheFiles(cacheDirs).flatMap(({ cached }) => (cached && cached.ifname !== "lo" ? cached : []));

/** A file is named NETWORK-ID-INTERFACE, and each part may have hyphens. So the name shows only a hash or a UUID. */
const ID_IN_NAME = /-([0-9a-f]{64}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})-[^/]+$/;

export function readCacheFiles(cacheDirs: string[]): CacheFile[] {
  return cacheDirs
    .flatMap((dir) => filesIn(dir).map((name) => join(dir, name)))
    .flatMap((path) => {
      const file = readDated(path);
      if (!file) return [];
      const cached = parseCacheFile(file.text, file.writtenMs);
      const isCorrupt = !cached && !attempt(() => JSON.parse(file.text)).ok;
      return { path, ...file, cached, isCorrupt, id: cached?.id ?? ID_IN_NAME.exec(path)?.[1] };
    });
}

/** Undefined for a file that libcni is still writing, and for the bare result that it kept before 0.8. */
export function parseCacheFile(text: string, writtenMs: number): CachedAttachment | undefined {
  const parsed = attempt(() => decode(cacheFile, text));
  if (!parsed.ok) return undefined;
  const { containerId, ifName, networkName, config, netns, cniArgs, capabilityArgs, result } = parsed.value;
  const decoded = attempt(() => parseConflist(Buffer.from(config, "base64").toString()));
  const conflist = decoded.ok ? decoded.value : undefined;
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
