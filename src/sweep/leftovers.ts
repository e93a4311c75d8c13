// After a sweep: what names no container. It takes a survey of its own, which is newer than all that it reads.

import { readCacheFiles } from "../cni/cache.ts";
import { readLeaseFiles } from "../cni/leases.ts";
import { attemptAsync } from "../host/failure.ts";
import { readDated } from "../host/files.ts";
import { planLeftovers } from "../verdict/leftovers.ts";
import type { Removal } from "../verdict/removal.ts";
import { underLock } from "./apply.ts";
import type { Env } from "./env.ts";
import { removeAndRecheck } from "./recheck.ts";
import { type ChangeResult, changesIn } from "./results.ts";
import { surveyNode } from "./survey.ts";

/** `swept` are the results of that sweep, and `isWanted` chooses among the removals. */
export async function collectLeftovers(
  env: Env,
  swept: ChangeResult[],
  isWanted: (removal: Removal) => boolean,
): Promise<ChangeResult[]> {
  const { settings, dataplane } = env;
  const read = await attemptAsync(async () => ({
    forwardRules: await dataplane.readForwardRules(),
    leaseFiles: readLeaseFiles(settings.leaseDir, env.cni().chains),
    cacheFiles: readCacheFiles(settings.cacheDirs).flatMap((file) => {
      const read = readDated(file.path);
      return read?.writtenMs === file.writtenMs ? { ...file, ...read } : [];
    }),
  }));
  if (!read.ok) {
    env.failures.problem("source-failed", `cannot look for leftovers: ${read.error.message}`);
    return [];
  }

  const found = await surveyNode(env, "withMasquerade");
  const removals = planLeftovers(
    read.value,
    found.facts,
    changesIn(swept, "remove", "done", "reverted", "withheld"),
  ).filter(isWanted);
  return removals.length > 0
    ? underLock(env, (locked) => removeAndRecheck(locked, removals, found, { isolate: true }))
    : [];
}
