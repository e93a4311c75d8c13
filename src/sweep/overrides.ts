// The two changes that an operator orders regardless of the verdict: `ledger undo` and `ledger gc --force`. Each first
// writes an override note, so that no sweep or repair reverses it.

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
import { removalsWithBusyWriter } from "./defer.ts";
import type { Env } from "./env.ts";
import { type ChangeResult, countChanges, withStatus } from "./results.ts";
import { fromStored, removalsIn, reordersIn } from "./stored.ts";
import { surveyNode } from "./survey.ts";

/** One container's changes, oldest first. */
interface UndoableChanges {
  removals: Removal[];
  reorders: Reorder[];
}

/** The key by which `ledger undo` finds an entry: its container's ID, or else a chain, an address or a file name. */
export function undoKeyOf(entry: JournalEntry): string | undefined {
  if ("cuts" in entry) return handleOfRemoval(fromStored(entry));
  return "moves" in entry ? handleOfReorder(entry) : entry.id;
}

/**
 * The changes that can be undone. Changes before the container's last ADD belong to an earlier run of it. Reorders
 * before its last removal are left out too, because the rules that they moved are gone.
 */
export function changesSinceAdd(entries: JournalEntry[], key: string): UndoableChanges {
  const own = entries.filter((entry) => undoKeyOf(entry) === key);
  const since = (...events: string[]) => own.slice(own.findLastIndex(({ event }) => events.includes(event)) + 1);
  return { removals: removalsIn(since("add")), reorders: reordersIn(since("add", "remove")) };
}

/**
 * Reverses the changes, newest first, except those that `planUndo` refuses. With `force`, every rule returns to its old
 * place, whoever has the port or the address now.
 */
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

/** `removals` has every rule of the chosen owners that `ledger` understands. If any must be deferred, none is made. */
export const forceRemoval = (env: Env, chosen: Survey, removals: Removal[]): Promise<ChangeResult[]> =>
  underLock(env, async (locked) => {
    const deferred = await removalsWithBusyWriter(env, removals);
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

/** Leftovers and a runtime's own rules may name no container, and are then held by their address or their file. */
function idToHold(removal?: Removal, reorder?: Reorder): string | undefined {
  if (removal && (removal.cause === "unused" || !removal.tables.every(isByPlugin))) return handleOfRemoval(removal);
  return removal?.id ?? (reorder && handleOfReorder(reorder));
}
