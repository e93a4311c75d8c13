import { distinct, inBlocks } from "../../host/collections.ts";
import { count, idStartsWith, jsonLine } from "../../host/text.ts";
import { redacted } from "../../store/formats.ts";
import { type Command, EXIT, type Query } from "../command.ts";
import type { CommandIo } from "../context.ts";
import { historyTable } from "../render/results.ts";
import { print, printError } from "../render/text.ts";
import { isPodNamed, type ReadJournal, resolveId } from "../select.ts";

/** Columns are aligned within each block, so that the whole journal is never in memory. */
const ENTRIES_PER_BLOCK = 500;

export default {
  usage: "[--since WHEN] [--id ID] [--pod POD] [--event EVENT] [--snapshot FILE]",
  about:
    "Prints the journal, oldest first. With --json it prints one entry a line, with the evidence and the rule text.",
  flags: ["since", "id", "pod", "event", "snapshot"],
  needsStoreOnly: true,
  examples: [
    "ledger log --since 2h",
    "ledger log --event remove --pod ingress-nginx/controller",
    "ledger log --id e96c642e169a --json",
  ],
  run: async (context) => printJournal(context, context.store.readJournal, context.settings.dataDir),
  answer: async ({ journal = () => [].values() }, context) => printJournal(context, journal, "this snapshot"),
} satisfies Command & Query;

function printJournal({ flags, stdio }: CommandIo, readJournal: ReadJournal, place: string): number {
  const { id: prefix, since = 0, pod, event: events } = flags;
  const where = prefix ? (gist: { id?: string }) => idStartsWith(gist.id, prefix) : undefined;
  const id = prefix && (resolveId(prefix, distinct(readJournal({ where }).map((entry) => entry.id))) ?? prefix);
  let printed = 0;
  let unreadable = 0;
  const entries = readJournal({ where, onUnreadable: () => unreadable++ })
    .filter((entry) => Date.parse(entry.time) >= since && (!id || entry.id === id))
    .filter((entry) => (!events || events.includes(entry.event)) && (!pod || isPodNamed(pod, entry.pod)));

  for (const block of inBlocks(entries, ENTRIES_PER_BLOCK)) {
    if (flags.json) stdio.out(block.map((entry) => jsonLine(redacted(entry))).join(""));
    else print(stdio, [historyTable(block, printed === 0)]);
    printed += block.length;
  }
  if (printed === 0 && !flags.json) {
    const hasJournal = !readJournal().next().done;
    print(stdio, [
      hasJournal
        ? `The journal in ${place} has no such entry.`
        : `There is no journal in ${place}: ledger has recorded nothing there.`,
    ]);
  }
  if (unreadable > 0)
    printError(stdio, [`ledger: warning: left out ${count(unreadable, "line")}, cut short or of a newer format`]);
  return EXIT.ok;
}
