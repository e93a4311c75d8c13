// Prints changes: the results of `gc`, the journal's entries, and edits to the configuration.

import { describePod } from "../../cni/names.ts";
import { describePort, type Forward } from "../../cni/ports.ts";
import { distinct } from "../../host/collections.ts";
import { abridge, count, shortId } from "../../host/text.ts";
import { diffOf, type Edit } from "../../install/edits.ts";
import type { Confirmation } from "../../install/reload.ts";
import type { JournalEntry } from "../../store/formats.ts";
import { type ChangeResult, changesIn, failedRemovalsIn, putBackIn } from "../../sweep/results.ts";
import { storedReorder, toPublic } from "../../sweep/stored.ts";
import { handleOfRemoval } from "../../verdict/leftovers.ts";
import type { Removal } from "../../verdict/removal.ts";
import { handleOfReorder, type Reorder } from "../../verdict/reorder.ts";
import { indent, type Line, table } from "./layout.ts";
import { describeRemoval, removalLines } from "./owners.ts";
import { firstOf } from "./text.ts";

const label = (removal: Removal) =>
  removal.id ? shortId(removal.id) : (handleOfRemoval(removal) ?? "an unknown owner");

export const resultsJson = (results: ChangeResult[]) => ({
  removed: changesIn(results, "remove", "done").map(toPublic),
  planned: changesIn(results, "remove", "withheld").map(toPublic),
  putBack: putBackIn(results).map(toPublic),
  deferred: changesIn(results, "remove", "deferred").map(toPublic),
  reordered: changesIn(results, "reorder", "done").map(storedReorder),
  plannedReorders: changesIn(results, "reorder", "withheld").map(storedReorder),
  failed: failedRemovalsIn(results).map(({ removal, failure }) => ({
    removal: toPublic(removal),
    code: failure.code,
    why: failure.message,
  })),
});

export function resultLines(
  results: ChangeResult[],
  flushed: Forward[],
  { dryRun, verbose, hasProblems }: { dryRun: boolean; verbose: boolean; hasProblems: boolean },
): Line[] {
  const removed = changesIn(results, "remove", "done");
  const handleOf = (reorder: Reorder) => (reorder.id ? shortId(reorder.id) : handleOfReorder(reorder));
  const behind = (reorder: Reorder) => `the rules of ${handleOf(reorder)} behind a live pod's: ${reorder.reason}.`;
  const planned = changesIn(results, "remove", "withheld").flatMap((removal) => [
    `Would remove for ${label(removal)}, since ${removal.reason}: ${describeRemoval(removal)}`,
    ...(verbose ? indent(removalLines(removal)) : []),
  ]);
  const lines = [
    ...firstOf(planned, verbose),
    ...firstOf(
      removed.flatMap((removal) =>
        removal.cause === "replaced" ? `Removed rules of ${label(removal)}: ${removal.reason}.` : [],
      ),
      verbose,
    ),
    ...firstOf(
      putBackIn(results).map((removal) => `Put back the rules of ${label(removal)}: ${removal.reason}.`),
      verbose,
    ),
    ...firstOf(
      changesIn(results, "remove", "deferred").map(
        (removal) =>
          `Left the rules of ${label(removal)} for now, since the program that wrote them is at work. Run ledger gc again.`,
      ),
      verbose,
    ),
    ...firstOf(
      [
        ...changesIn(results, "reorder", "withheld").map((reorder) => `Would put ${behind(reorder)}`),
        ...changesIn(results, "reorder", "done").map(
          (reorder) => `Put ${behind(reorder)} To take it back: ledger undo ${handleOf(reorder)}`,
        ),
      ],
      verbose,
    ),
    ...(flushed.length > 0
      ? [`${dryRun ? "Would flush" : "Flushed"} ${count(flushed.length, "flow")} that went where no rule leads.`]
      : []),
    ...totals(removed),
  ];
  return lines.length > 0 ? lines : [hasProblems ? "Nothing was removed." : "Nothing to remove."];
}

function totals(removed: Removal[]): string[] {
  const withRules = distinct(removed.filter(({ tables }) => tables.length > 0).map(label));
  const leases = removed.flatMap((removal) => removal.leases);
  const files = removed.flatMap((removal) => removal.files ?? []);
  const parts = [
    ...(withRules.length > 0 ? [`the rules of ${count(withRules.length, "owner")}`] : []),
    ...(leases.length > 0 ? [count(leases.length, "lease")] : []),
    ...(files.length > 0 ? [count(files.length, "leftover file")] : []),
  ];
  const [only, ...more] = distinct(removed.map(label));
  return parts.length > 0
    ? [`Removed ${parts.join(", ")}. To take it back: ledger undo ${more.length === 0 ? only : "ID"}`]
    : [];
}

export function historyTable(entries: JournalEntry[], hasHeading = true): Line {
  const rows = entries.map((entry) => [
    entry.time.replace(/\.\d+/, ""),
    entry.trigger,
    entry.event,
    entry.pod ? describePod(entry.pod) : "",
    shortId(entry.id ?? ""),
    detailOf(entry),
  ]);
  return table([...(hasHeading ? [["TIME", "BY", "EVENT", "POD", "ID", "DETAIL"]] : []), ...rows]);
}

function detailOf(entry: JournalEntry): string {
  if ("ports" in entry)
    return [entry.network, entry.ifname, ...entry.addresses, abridge(entry.ports.map(describePort), 4)]
      .join(" ")
      .trim();
  if (!("cuts" in entry)) return entry.reason;
  return `${describeRemoval({ ...entry, tables: entry.cuts })}: ${entry.reason}`;
}

export const editLines = (edits: Edit[], dryRun: boolean, confirmation?: Confirmation): string[] => [
  `${dryRun ? "Would change" : "Changed"} the configuration:`,
  ...edits.flatMap((edit) => diffOf(edit).trimEnd().split("\n")),
  ...(confirmation
    ? [`${confirmation.state === "loaded" ? "Confirmed" : "Not confirmed"}: ${confirmation.reason}.`]
    : []),
];
