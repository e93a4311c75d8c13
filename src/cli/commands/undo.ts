import { attemptAsync } from "../../host/attempt.ts";
import { readVantage } from "../../host/clock.ts";
import { shortId } from "../../host/text.ts";
import type { JournalEntry, Removal } from "../../store/formats.ts";
import { readJournal } from "../../store/journal.ts";
import { withLock } from "../../store/lock.ts";
import { holds } from "../../store/notes.ts";
import { idKey } from "../../store/records.ts";
import { emptyOutcome, type Outcome, subjectOf } from "../../sweep/outcome.ts";
import { restore } from "../../sweep/put-back.ts";
import { openNode } from "../../sweep/real-node.ts";
import type { Command } from "../command.ts";
import type { Context } from "../context.ts";
import { removalLines } from "../render/owners.ts";
import { indent, report } from "../render/text.ts";
import { resolveId } from "../select.ts";

export default {
  usage: "ID",
  about: [
    "Puts back, in its old place, what was removed for a container since its last ADD.",
    "Sweeps then keep off it until its next ADD or DEL, or until `ledger gc --id ID --force`.",
  ].join("\n"),
  flags: [],
  takesArgument: true,
  examples: ["ledger undo e96c642e169a --dry-run", "ledger undo e96c642e169a"],
  async run(context, prefix) {
    const dryRun = context.flags["dry-run"] ?? false;
    const { entries } = readJournal(context.settings.dataDir, { line: (text) => text.includes(prefix) });
    const key = resolveId(prefix, entries.filter(({ event }) => event === "remove").map(keyOf));
    if (!key) throw new Error(`the journal has no removal for an ID that starts with ${prefix}; see: ledger log`);

    const own = entries.filter((entry) => keyOf(entry) === key);
    const sinceAdd = own.slice(own.findLastIndex(({ event }) => event === "add") + 1);
    const removals = sinceAdd.flatMap((entry) => (entry.event === "remove" ? entry : []));
    if (removals.length === 0)
      throw new Error(`${shortId(key)} was added again after its last removal, so there is nothing to undo`);

    const outcome = emptyOutcome();
    if (!dryRun) await withLock(context.settings.dataDir, "command", () => undo(context, removals, outcome));
    const shown = dryRun ? removals : outcome.putBack;
    return report(context, {
      json: { dryRun, putBack: outcome.putBack, planned: dryRun ? removals : [] },
      lines: () => [
        shown.length > 0 ? `${dryRun ? "Would put" : "Put"} back for ${shortId(key)}:` : "Nothing was put back.",
        ...indent([...new Set(shown.flatMap(removalLines))]),
        ...(dryRun
          ? []
          : [
              `Sweeps keep off it until its next ADD or DEL, or: ledger gc --id ${removals[0]?.id ? shortId(key) : key} --force`,
            ]),
      ],
      problems: outcome.problems,
      warnings: outcome.warnings,
    });
  },
} satisfies Command;

/** A chain that nobody was known to own goes by its name. */
const keyOf = (entry: JournalEntry) => entry.id ?? ("cuts" in entry ? entry.cuts[0]?.dropsChain : undefined);

async function undo(context: Context, removals: Removal[], outcome: Outcome): Promise<void> {
  const node = openNode(context, { depth: "jumps" });
  const id = removals[0]?.id;
  // The hold comes first, or a sweep could take the rules again as soon as they are back.
  if (id) holds.write(context.settings.dataDir, idKey(id), { ...readVantage(), id });
  for (const removal of removals.toReversed()) {
    const restored = await attemptAsync(() => restore(node, removal, outcome));
    if (!restored.ok) outcome.problems.push(`cannot put everything back: ${restored.why}`);
    if (!restored.ok || !restored.value) continue;
    outcome.putBack.push(removal);
    context.journal([{ event: "undo", ...subjectOf(removal), reason: `put back what went because ${removal.reason}` }]);
  }
}
