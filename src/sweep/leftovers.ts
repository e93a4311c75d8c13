// After a sweep: what names no container. It takes a survey of its own, which is newer than all that it reads.

import { readCacheFiles } from "../cni/cache.ts";
import { readLeaseFiles } from "../cni/leases.ts";
import { attemptAsync } from "../host/failure.ts";
import { readDated } from "../host/files.ts";
import { planLeftovers } from "../verdict/leftovers.ts";
import type { Removal } from "../verdict/removal.ts";
import type { Env } from "./env.ts";
import { surveyNode } from "./gather.ts";
import { type Outcome, removalsWith, settle } from "./outcome.ts";
import { removeAndLookAgain } from "./second-look.ts";
import { withWriter } from "./writer.ts";

/** `isWanted` chooses among the removals. What was done, or with `dryRun` would be, is added to `outcome`. */
export async function collectLeftovers(
  env: Env,
  isWanted: (removal: Removal) => boolean,
  dryRun: boolean,
  outcome: Outcome,
): Promise<void> {
  const { settings, dataplane } = env;
  const read = await attemptAsync(async () => ({
    forwardRules: await dataplane.readForwardRules(),
    leaseFiles: readLeaseFiles(settings.leaseDir, env.cni().chains),
    cacheFiles: readCacheFiles(settings.cacheDirs).flatMap((file) => {
      const read = readDated(file.path);
      return read?.writtenMs === file.writtenMs ? { ...file, ...read } : [];
    }),
  }));
  if (!read.ok)
    return void outcome.problems.push({
      code: "source-failed",
      reason: `cannot look for leftovers: ${read.error.message}`,
    });

  const found = await surveyNode(env, "withMasquerade");
  const removals = planLeftovers(
    read.value,
    found.facts,
    removalsWith(outcome, "removed", "put-back", "withheld"),
  ).filter(isWanted);
  if (dryRun) settle(outcome, "withheld", removals);
  else if (removals.length > 0)
    await withWriter(env, outcome, (writer) =>
      removeAndLookAgain(writer, env, removals, found, { isolate: true }, outcome),
    );
}
