import { distinct, inBlocks } from "../../host/collections.ts";
import { count, idStartsWith, jsonLine } from "../../host/text.ts";
import { redacted } from "../../store/formats.ts";
import { type Command, EXIT } from "../command.ts";
import { historyTable } from "../render/results.ts";
import { asText } from "../render/text.ts";
import { isPodNamed, resolveId } from "../select.ts";

/** Columns are aligned within each block, so that the whole journal is never in memory. */
const ENTRIES_PER_BLOCK = 500;

export default {
  usage: "[--since WHEN] [--id ID] [--pod POD] [--event EVENT]",
  about:
    "Prints the journal, oldest first. With --json it prints one entry a line, with the evidence and the rule text.",
  flags: ["since", "id", "pod", "event"],
  needsStoreOnly: true,
  examples: [
    "ledger log --since 2h",
    "ledger log --event remove --pod ingress-nginx/controller",
    "ledger log --id e96c642e169a --json",
  ],
  async run({ flags, settings, store, stdio }) {
    const { id: prefix, since = 0, pod, event: events } = flags;
    const where = prefix ? (gist: { id?: string }) => idStartsWith(gist.id, prefix) : undefined;
    const matchingIds = () => store.readJournal({ where }).map((entry) => entry.id);
    const id = prefix && (resolveId(prefix, distinct(matchingIds())) ?? prefix);
    let printed = 0;
    let unreadable = 0;
    const entries = store
      .readJournal({ where, onUnreadable: () => unreadable++ })
      .filter((entry) => Date.parse(entry.time) >= since && (!id || entry.id === id))
      .filter((entry) => (!events || events.includes(entry.event)) && (!pod || isPodNamed(pod, entry.pod)));

    for (const block of inBlocks(entries, ENTRIES_PER_BLOCK)) {
      const rows = () => historyTable(block).slice(printed === 0 ? 0 : 1);
      stdio.out(flags.json ? block.map((entry) => jsonLine(redacted(entry))).join("") : asText(rows()));
      printed += block.length;
    }
    if (printed === 0 && !flags.json) {
      const hasJournal = !store.readJournal().next().done;
      stdio.out(
        asText([
          hasJournal
            ? `The journal in ${settings.dataDir} has no such entry.`
            : `There is no journal in ${settings.dataDir}: ledger has recorded nothing there.`,
        ]),
      );
    }
    if (unreadable > 0)
      stdio.err(`ledger: warning: left out ${count(unreadable, "line")}, cut short or of a newer format\n`);
    return EXIT.ok;
  },
} satisfies Command;
