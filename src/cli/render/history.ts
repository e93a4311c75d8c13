import { describePod } from "../../cni/names.ts";
import { describePort } from "../../cni/ports.ts";
import { abridge, shortId } from "../../host/text.ts";
import type { JournalEntry } from "../../store/formats.ts";
import { describeRemoval } from "./owners.ts";
import { table } from "./text.ts";

export function historyTable(entries: JournalEntry[]): string[] {
  const rows = entries.map((entry) => [
    entry.time.replace(/\.\d+/, ""),
    entry.trigger,
    entry.event,
    entry.pod ? describePod(entry.pod) : "",
    shortId(entry.id ?? ""),
    detailOf(entry),
  ]);
  return table([["TIME", "BY", "EVENT", "POD", "ID", "DETAIL"], ...rows]);
}

function detailOf(entry: JournalEntry): string {
  if ("ports" in entry)
    return [entry.network, entry.ifname, ...entry.addresses, abridge(entry.ports.map(describePort), 4)]
      .join(" ")
      .trim();
  if (!("cuts" in entry)) return entry.reason;
  return `${describeRemoval({ ...entry, tables: entry.cuts })}: ${entry.reason}`;
}
