// After a sweep, `gc` collects leftovers: empty lease files, unneeded result files, and the firewall plugin's rules for
// free addresses. They are read before the survey that judges them, so nothing that a new pod writes is among them.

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

/** `swept` has the results of the sweep before. Only the removals for which `isWanted` is true are made. */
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
      // The journal needs the file's text for `undo`. A file that has changed since it was parsed is skipped.
      const content = readDated(file.path);
      return content?.writtenMs === file.writtenMs ? { ...file, ...content } : [];
    }),
  }));
  if (!read.ok) {
    env.failures.problem("source-failed", `cannot look for leftovers: ${read.error.message}`);
    return [];
  }

  const found = await surveyNode(env, "withMasquerade");
  const formerOwners = changesIn(swept, "remove", "done", "reverted", "withheld");
  const removals = planLeftovers(read.value, found.facts, formerOwners).filter(isWanted);
  return removals.length > 0
    ? underLock(env, (locked) => removeAndRecheck(locked, removals, found, { isolate: true }))
    : [];
}
