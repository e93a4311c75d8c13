// What `gc` did, and nothing that it only meant to do.

import type { Forward } from "../../cni/ports.ts";
import { distinct } from "../../host/collections.ts";
import { count, shortId } from "../../host/text.ts";
import { type Outcome, problemsOf, removalsWith } from "../../sweep/outcome.ts";
import { handleOfRemoval } from "../../verdict/leftovers.ts";
import type { Removal } from "../../verdict/removal.ts";
import { handleOfReorder, type Reorder } from "../../verdict/reorder.ts";
import { describeRemoval, removalLines } from "./owners.ts";
import { firstOf, indent } from "./text.ts";

const label = (removal: Removal) =>
  removal.id ? shortId(removal.id) : (handleOfRemoval(removal) ?? "an unknown owner");

export function outcomeLines(
  outcome: Outcome,
  flushed: Forward[],
  { dryRun, verbose }: { dryRun: boolean; verbose: boolean },
): string[] {
  const { reordered, withheldReorders } = outcome;
  const gone = removalsWith(outcome, "removed");
  const handleOf = (reorder: Reorder) => (reorder.id ? shortId(reorder.id) : handleOfReorder(reorder));
  const behind = (reorder: Reorder) => `the rules of ${handleOf(reorder)} behind a live pod's: ${reorder.reason}.`;
  const planned = removalsWith(outcome, "withheld").flatMap((removal) => [
    `Would remove for ${label(removal)}, since ${removal.reason}: ${describeRemoval(removal)}`,
    ...(verbose ? indent(removalLines(removal)) : []),
  ]);
  const lines = [
    ...firstOf(planned, verbose),
    ...firstOf(
      gone.flatMap((removal) =>
        removal.cause === "replaced" ? `Removed rules of ${label(removal)}: ${removal.reason}.` : [],
      ),
      verbose,
    ),
    ...firstOf(
      removalsWith(outcome, "put-back").map((removal) => `Put back the rules of ${label(removal)}: ${removal.reason}.`),
      verbose,
    ),
    ...firstOf(
      removalsWith(outcome, "deferred").map(
        (removal) =>
          `Left the rules of ${label(removal)} for now, since the program that wrote them is at work. Run ledger gc again.`,
      ),
      verbose,
    ),
    ...firstOf(
      [
        ...withheldReorders.map((reorder) => `Would put ${behind(reorder)}`),
        ...reordered.map((reorder) => `Put ${behind(reorder)} To take it back: ledger undo ${handleOf(reorder)}`),
      ],
      verbose,
    ),
    ...(flushed.length > 0
      ? [`${dryRun ? "Would flush" : "Flushed"} ${count(flushed.length, "flow")} that went where no rule leads.`]
      : []),
    ...totals(gone),
  ];
  return lines.length > 0 ? lines : [problemsOf(outcome).length > 0 ? "Nothing was removed." : "Nothing to remove."];
}

function totals(gone: Removal[]): string[] {
  const withRules = distinct(gone.filter(({ tables }) => tables.length > 0).map(label));
  const leases = gone.flatMap((removal) => removal.leases);
  const files = gone.flatMap((removal) => removal.files ?? []);
  const parts = [
    ...(withRules.length > 0 ? [`the rules of ${count(withRules.length, "owner")}`] : []),
    ...(leases.length > 0 ? [count(leases.length, "lease")] : []),
    ...(files.length > 0 ? [count(files.length, "leftover file")] : []),
  ];
  const [only, ...more] = distinct(gone.map(label));
  return parts.length > 0
    ? [`Removed ${parts.join(", ")}. To take it back: ledger undo ${more.length === 0 ? only : "ID"}`]
    : [];
}
