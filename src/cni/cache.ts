// libcni's result cache: one file for each attachment.

import { join } from "node:path";
import * as z from "zod/mini";
import { attempt } from "../host/attempt.ts";
import { filesIn, readDated } from "../host/files.ts";
import { workloadOf } from "./args.ts";
import type { CachedAttachment } from "./attachment.ts";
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

export function readResultCache(cacheDirs: string[]): CachedAttachment[] {
  return cacheDirs
    .flatMap((dir) => filesIn(dir).map((file) => readDated(join(dir, file))))
    .flatMap((file) => (file && parseCacheFile(file.text, file.writtenMs)) ?? [])
    .filter(({ ifname }) => ifname !== "lo");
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
    conflist,
    writtenMs,
  };
}
