import { count, jsonLine } from "../../host/text.ts";
import { type Command, EXIT } from "../command.ts";
import { historyTable } from "../render/history.ts";
import { asText } from "../render/text.ts";
import { resolveId } from "../select.ts";

export default {
  usage: "[--since WHEN] [--id ID]",
  about:
    "Prints the journal, oldest first. With --json it prints one entry a line, with the evidence and the rule text.",
  flags: ["since", "id"],
  examples: ["ledger log --since 2h", "ledger log --id e96c642e169a --json"],
  async run({ flags, settings, store, stdio }) {
    const { id: prefix, since = 0 } = flags;
    const journal = store.readJournal({ mentioning: prefix });
    const id =
      prefix &&
      (resolveId(
        prefix,
        journal.entries.map((entry) => entry.id),
      ) ??
        prefix);
    const entries = journal.entries.filter((entry) => Date.parse(entry.time) >= since && (!id || entry.id === id));

    if (flags.json) stdio.out(entries.map((entry) => jsonLine(entry)).join(""));
    else
      stdio.out(
        asText(entries.length > 0 ? historyTable(entries) : [`The journal in ${settings.dataDir} has no such entry.`]),
      );
    if (journal.unreadable > 0)
      stdio.err(`ledger: warning: left out ${count(journal.unreadable, "line")}, cut short or of a newer format\n`);
    return EXIT.ok;
  },
} satisfies Command;
