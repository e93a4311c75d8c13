// libcni's copy of each ADD's result. It outlives a lost DEL and a reboot, so it describes a pod but proves no life.

import { join } from "node:path";
import * as z from "zod/mini";
import { attempt } from "../host/attempt.ts";
import { filesIn, readIfPresent } from "../host/files.ts";
import { type Workload, workloadOf } from "./args.ts";
import { type Conflist, entryOf, parseConflist } from "./conflists.ts";
import { mappingsFrom, type PortMapping, wireMappings } from "./ports.ts";
import { type ResultSummary, summarizeResult, wireResult } from "./result.ts";
import { decode, name } from "./schema.ts";

export interface CachedAttachment extends Workload, ResultSummary {
  id: string;
  ifname: string;
  network: string;
  mappings: PortMapping[];
  /** The conflist that the ADD ran. */
  conflist?: Conflist;
}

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
    .flatMap((dir) => filesIn(dir).map((file) => readIfPresent(join(dir, file))))
    .flatMap((text) => (text === undefined ? [] : (parseCacheFile(text) ?? [])))
    .filter(({ ifname }) => ifname !== "lo");
}

/** Undefined for a file that libcni is still writing, and for the bare result that it kept before 0.8. */
export function parseCacheFile(text: string): CachedAttachment | undefined {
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
    mappings: entryOf(conflist, "portmap") ? mappingsFrom(capabilityArgs?.portMappings) : [],
    conflist,
  };
}
