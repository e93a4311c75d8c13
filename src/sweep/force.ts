// `ledger gc --id ID --force`: the one removal that rests on an operator's word.

import { distinct } from "../host/collections.ts";
import { attempt } from "../host/failure.ts";
import { uniqueSuffix } from "../host/files.ts";
import { idKey } from "../store/record.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { Removal } from "../verdict/removal.ts";
import { removalsToDefer } from "./defer.ts";
import type { Env } from "./env.ts";
import { forget, type Outcome, settle } from "./outcome.ts";
import { withWriter } from "./writer.ts";

/** `removals` are all that is understood of the chosen owners. */
export function forceRemoval(env: Env, chosen: Survey, removals: Removal[], outcome: Outcome): Promise<void> {
  return withWriter(env, outcome, async (writer) => {
    forget(outcome, "deferred");
    const deferred = await removalsToDefer(env, removals);
    if (deferred.length > 0) return settle(outcome, "deferred", deferred);
    // The word comes first, or a second look or a repair could bring the rules back as soon as they are gone.
    for (const id of distinct(chosen.judgements.flatMap(({ owner }) => owner.id ?? []))) {
      const noted = attempt(() => env.store.overrides.write(idKey(id), { ...env.dataplane.now(), id, forced: true }));
      if (!noted.ok)
        outcome.warnings.push({
          code: "store-failed",
          reason: `repair may bring these rules back: ${noted.error.message}`,
        });
    }
    await writer.remove(removals, uniqueSuffix(), true);
  });
}
