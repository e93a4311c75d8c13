// After a sweep: what names no container. It takes a survey of its own, which is newer than all that it reads.

import { contains, familyOf, rangeOf } from "../cni/address.ts";
import { readCacheFiles } from "../cni/cache.ts";
import { addressingOf } from "../cni/ipam.ts";
import { readLeaseFiles } from "../cni/leases.ts";
import type { Forward } from "../cni/ports.ts";
import { readTranslatedUdpFlows } from "../firewall/conntrack.ts";
import { forwardsOf } from "../firewall/rules.ts";
import { attempt, attemptAsync } from "../host/attempt.ts";
import { memoized } from "../host/collections.ts";
import { readDated } from "../host/files.ts";
import type { Survey } from "../verdict/inquiry.ts";
import { isAddressFree, planLeftovers } from "../verdict/leftovers.ts";
import type { Removal } from "../verdict/plan.ts";
import { withDoor } from "./door.ts";
import type { Env } from "./env.ts";
import { surveyNode } from "./gather.ts";
import type { Outcome } from "./outcome.ts";
import { removeAndLookAgain } from "./second-look.ts";

/** The UDP flows that a DNAT once sent to an address of this node's pods which nothing holds now. */
export async function findPinnedFlows(env: Env, found: Survey): Promise<Forward[]> {
  const pools = env.cni().chains.flatMap((chain) => {
    const addressing = attempt(() => addressingOf(chain));
    return (addressing.ok && addressing.value?.pools.flat()) || [];
  });
  if (pools.length === 0) return [];
  const ruled = new Set(
    found.judgements.flatMap(({ owner }) => forwardsOf(owner.groups).map(({ address }) => address)),
  );
  const isPinning = ({ facts }: Survey) =>
    memoized(
      (address: string) =>
        !ruled.has(address) &&
        pools.some(
          ({ subnet, range }) => familyOf(subnet) === familyOf(address) && contains(range, rangeOf(address)),
        ) &&
        isAddressFree(address, facts),
    );
  const suspects = readTranslatedUdpFlows(env.programs.deadline, isPinning(found));
  // The flows are newer than the survey, so one may lead to a pod that was born in between.
  const isStillPinning = suspects.length > 0 ? isPinning(await surveyNode(env, "entries")) : undefined;
  return suspects.filter(({ address }) => isStillPinning?.(address));
}

/** Returns those that it has flushed, or with `dryRun` would. */
export async function flushPinnedFlows(env: Env, found: Survey, dryRun: boolean, outcome: Outcome): Promise<Forward[]> {
  const flows = await attemptAsync(() => findPinnedFlows(env, found));
  if (!flows.ok) outcome.warnings.push({ code: "source-failed", reason: `cannot read the UDP flows: ${flows.why}` });
  if (!flows.ok || flows.value.length === 0) return [];
  return dryRun || (await withDoor(env, outcome, (door) => door.unpin(flows.value))) ? flows.value : [];
}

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
    return void outcome.problems.push({ code: "source-failed", reason: `cannot look for leftovers: ${read.why}` });

  const found = await surveyNode(env, "entries");
  const removals = planLeftovers(read.value, found.facts, [...outcome.removed, ...outcome.withheld]).filter(isWanted);
  if (dryRun) outcome.withheld = [...outcome.withheld, ...removals];
  else if (removals.length > 0) {
    const failed = await withDoor(env, outcome, (door) =>
      removeAndLookAgain(door, env, removals, found, { isolate: true }),
    );
    outcome.failed = [...outcome.failed, ...failed];
  }
}
