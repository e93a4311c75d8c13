// The two changes that rest on an operator's word: `ledger undo` and `ledger gc --force`.

import { distinct } from "../host/collections.ts";
import { attempt } from "../host/failure.ts";
import { uniqueSuffix } from "../host/files.ts";
import type { JournalEntry } from "../store/formats.ts";
import { idKey } from "../store/record.ts";
import { handleOfRemoval } from "../verdict/leftovers.ts";
import type { Removal } from "../verdict/removal.ts";
import { handleOfReorder, type Reorder } from "../verdict/reorder.ts";
import type { Survey } from "../verdict/survey.ts";
import { planUndo, type Restoration } from "../verdict/undo.ts";
import { isByPlugin } from "../writers/writers.ts";
import { apply, underLock } from "./apply.ts";
import { invert } from "./change.ts";
import { removalsToDefer } from "./defer.ts";
import type { Env } from "./env.ts";
import { type ChangeResult, countChanges, withStatus } from "./results.ts";
import { fromStored, removalsIn, reordersIn } from "./stored.ts";
import { surveyNode } from "./survey.ts";

export const undoKeyOf = (entry: JournalEntry): string | undefined =>
  "cuts" in entry ? handleOfRemoval(fromStored(entry)) : "moves" in entry ? handleOfReorder(entry) : entry.id;

/** One container's, oldest first. */
interface UndoableChanges {
  removals: Removal[];
  reorders: Reorder[];
}

/** What went before a container's last ADD was of another life. Rules that were removed have no order left to restore. */
export function changesSinceAdd(entries: JournalEntry[], key: string): UndoableChanges {
  const own = entries.filter((entry) => undoKeyOf(entry) === key);
  const since = (...events: string[]) => own.slice(own.findLastIndex(({ event }) => events.includes(event)) + 1);
  return { removals: removalsIn(since("add")), reorders: reordersIn(since("add", "remove")) };
}

/** `force` puts every rule in its old place, whoever has the port or the address now. */
export function undo(
  env: Env,
  { removals, reorders }: UndoableChanges,
  force = false,
): Promise<{ restorations: Restoration[]; results: ChangeResult[] }> {
  return underLock(env, async (locked) => {
    const restorations: Restoration[] =
      force || removals.length === 0
        ? removals.map((removal) => ({ removal }))
        : planUndo(removals, await surveyNode(env, "table"));
    const allowed = restorations.flatMap(({ removal, refusal }) => (refusal ? [] : removal));
    // The hold comes first, or a sweep could remove the rules again as soon as they are back.
    const id = idToHold(allowed[0], reorders[0]);
    if (id) env.store.overrides.write(idKey(id), { ...env.dataplane.now(), id });

    const results = [];
    for (const change of [...allowed, ...reorders].toReversed()) {
      const reason = `${change.kind === "remove" ? "put back what went because" : "reversed this:"} ${change.reason}`;
      results.push(...(await apply(locked, [invert(change, "undo", { code: change.code, reason })])));
    }
    return { restorations, results };
  });
}

/** Leftovers and a runtime's own rules may name no container, and are then held by their address or their file. */
function idToHold(removal?: Removal, reorder?: Reorder): string | undefined {
  if (removal && (removal.cause === "unused" || !removal.tables.every(isByPlugin))) return handleOfRemoval(removal);
  return removal?.id ?? (reorder && handleOfReorder(reorder));
}

// `ledger gc --id ID --force`: the one removal that rests on an operator's word.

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
