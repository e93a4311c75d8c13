// `ledger undo ID`: reverses removals and reorders, and holds their container so that no sweep makes them again.

import type { JournalEntry } from "../store/formats.ts";
import { idKey } from "../store/record.ts";
import { handleOfRemoval } from "../verdict/leftovers.ts";
import type { Removal } from "../verdict/removal.ts";
import { handleOfReorder, type Reorder } from "../verdict/reorder.ts";
import { planUndo, type Restoration } from "../verdict/undo.ts";
import { isByPlugin } from "../writers/port-writers.ts";
import type { Env } from "./env.ts";
import { surveyNode } from "./gather.ts";
import { noted, type Outcome } from "./outcome.ts";
import { fromStored, removalsIn, reordersIn } from "./stored.ts";
import { withWriter } from "./writer.ts";

export interface UndoOptions {
  /** Puts every rule in its old place, whoever has the port or the address now. */
  force?: boolean;
  dryRun?: boolean;
}

export const undoKeyOf = (entry: JournalEntry): string | undefined =>
  "cuts" in entry ? handleOfRemoval(fromStored(entry)) : "moves" in entry ? handleOfReorder(entry) : entry.id;

/** One container's, oldest first. */
export interface Changes {
  removals: Removal[];
  reorders: Reorder[];
}

/** What went before a container's last ADD was of another life. Rules that were removed have no order left to restore. */
export function changesSinceAdd(entries: JournalEntry[], key: string): Changes {
  const own = entries.filter((entry) => undoKeyOf(entry) === key);
  const since = (...events: string[]) => own.slice(own.findLastIndex(({ event }) => events.includes(event)) + 1);
  return { removals: removalsIn(since("add")), reorders: reordersIn(since("add", "remove")) };
}

/** Returns what was, or would be, done with each removal. */
export async function undo(
  env: Env,
  { removals, reorders }: Changes,
  { force, dryRun }: UndoOptions,
  outcome: Outcome,
): Promise<Restoration[]> {
  const decide = async (): Promise<Restoration[]> =>
    force || removals.length === 0
      ? removals.map((removal) => ({ removal }))
      : planUndo(removals, await surveyNode(env, "table"));
  if (dryRun) return decide();

  return withWriter(env, outcome, async (writer) => {
    const restorations = await decide();
    const allowed = restorations.filter(({ refusal }) => !refusal);
    const [first] = allowed.map(({ removal }) => removal);
    const id =
      first && (first.cause === "unused" || !first.tables.every(isByPlugin))
        ? handleOfRemoval(first)
        : (first?.id ?? (reorders[0] && handleOfReorder(reorders[0])));
    // The hold comes first, or a sweep could take the rules again as soon as they are back.
    if (id) env.store.overrides.write(idKey(id), { ...env.dataplane.now(), id });
    for (const made of reorders.toReversed()) noted(outcome, await writer.restoreOrder(made));
    for (const { removal } of allowed.toReversed()) {
      const why = { code: removal.code, reason: `put back what went because ${removal.reason}` };
      noted(outcome, await writer.putBack(removal, "undo", why));
    }
    return restorations;
  });
}
