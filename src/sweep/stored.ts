// Converts changes and attachments to and from the form that the journal, `pending/` and the JSON output use. The field
// names of that form are public and never change.

import { dnatChainName } from "../cni/rule-names.ts";
import { type JournalEntry, type JournalEvent, redacted, type StoredRemoval } from "../store/formats.ts";
import type { AttachmentRecord } from "../store/record.ts";
import { withCode } from "../store/upgrade.ts";
import type { Removal } from "../verdict/removal.ts";
import type { Reorder } from "../verdict/reorder.ts";
import { type TableRules, writerMeant, writerShown } from "../writers/rules.ts";

type StoredTables = StoredRemoval["cuts"];

const storedTables = (tables: TableRules[]): StoredTables =>
  tables.map((table) => ({ ...table, writer: writerShown(table.writer) }));

const tablesFrom = (stored: StoredTables): TableRules[] =>
  stored.map((table) => ({ ...table, writer: writerMeant(table.writer) }));

export const storedReorder = ({ kind, ...reorder }: Reorder) => ({ ...reorder, moves: storedTables(reorder.moves) });

export function toStored({ kind, tables, leases, isPortmapsJob, ...rest }: Removal): StoredRemoval {
  return {
    ...rest,
    routine: isPortmapsJob || undefined,
    leases: leases.map(({ writtenMs, isAhead, ...lease }) => lease),
    cuts: storedTables(tables),
  };
}

/** The stored form without the text of files, which can hold secrets. */
export const toPublic = (removal: Removal): object => redacted(toStored(removal));

export function fromStored(stored: StoredRemoval): Removal {
  const { id, network, pod, cause, delegated, code, reason, addresses, forwards, cuts, files } = withCode(stored);
  const leases = stored.leases.map((lease) => ({ ...lease, writtenMs: 0 }));
  const evidence = stored.evidence.map(withCode);
  return {
    kind: "remove",
    id,
    network,
    pod,
    cause,
    delegated,
    code,
    reason,
    evidence,
    addresses,
    forwards,
    tables: tablesFrom(cuts),
    leases,
    files,
  };
}

export const removalsIn = (entries: JournalEntry[]): Removal[] =>
  entries.flatMap((entry) => (entry.event === "remove" ? fromStored(entry) : []));

export function reordersIn(entries: JournalEntry[]): Reorder[] {
  return entries.flatMap((entry) => {
    if (entry.event !== "reorder") return [];
    const { version, time, trigger, event, evidence, moves, ...reorder } = entry;
    return {
      ...withCode(reorder),
      kind: "reorder" as const,
      evidence: evidence.map(withCode),
      moves: tablesFrom(moves),
    };
  });
}

type JournalledAttachment = Pick<
  AttachmentRecord,
  "id" | "ifname" | "network" | "pod" | "addresses" | "ports" | "netns"
>;

export function attachmentEvent(event: "add" | "del" | "adopt", attachment: JournalledAttachment): JournalEvent {
  const { id, ifname, network, pod, addresses, ports, netns } = attachment;
  return { event, id, ifname, network, pod, addresses, ports, netns: netns.path, chain: dnatChainName(network, id) };
}
