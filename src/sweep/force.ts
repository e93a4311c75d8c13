// `ledger gc --id ID --force`: the one removal that rests on an operator's word.

import { distinct } from "../host/collections.ts";
import { attempt } from "../host/failure.ts";
import { uniqueSuffix } from "../host/files.ts";
import { idKey } from "../store/record.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { Removal } from "../verdict/removal.ts";
import { apply, underLock } from "./apply.ts";
import { removalsToDefer } from "./defer.ts";
import type { Env } from "./env.ts";
import { type ChangeResult, countChanges, withStatus } from "./results.ts";

/** `removals` are all that is understood of the chosen owners. Either all are made, or all are deferred. */
export const forceRemoval = (env: Env, chosen: Survey, removals: Removal[]): Promise<ChangeResult[]> =>
  underLock(env, async (locked) => {
    const deferred = await removalsToDefer(env, removals);
    if (deferred.length > 0) return withStatus("deferred", deferred);
    // The override comes first, or a recheck or a repair could restore the rules as soon as they are gone.
    for (const id of distinct(chosen.judgements.flatMap(({ owner }) => owner.id ?? []))) {
      const noted = attempt(() => env.store.overrides.write(idKey(id), { ...env.dataplane.now(), id, forced: true }));
      if (!noted.ok) env.failures.warn("store-failed", `repair may bring these rules back: ${noted.error.message}`);
    }
    const results = await apply(locked, removals, { batch: uniqueSuffix(), isolate: true });
    countChanges(env.store, results);
    return results;
  });
