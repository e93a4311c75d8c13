// A removal as the journal, `pending/` and JSON output have it. Those names are public, and never change.
import { type JournalEntry, redacted, type StoredRemoval } from "../store/formats.ts";
import type { Removal } from "../verdict/removal.ts";
import type { Reorder } from "../verdict/reorder.ts";

export function toStored({ tables, leases, isRoutine, ...rest }: Removal): StoredRemoval {
  return {
    ...rest,
    routine: isRoutine || undefined,
    cuts: tables,
    leases: leases.map(({ writtenMs, isAhead, ...lease }) => lease),
  };
}

export const toPublic = (removal: Removal): object => redacted(toStored(removal));

/** The first release stored no codes. */
const UNCODED = "uncoded";

const coded = (evidence: StoredRemoval["evidence"]) =>
  evidence.map((testimony) => ({ ...testimony, code: testimony.code ?? UNCODED }));

export function fromStored(stored: StoredRemoval): Removal {
  const { id, network, pod, cause, delegated, code = UNCODED, reason, addresses, forwards, cuts, files } = stored;
  const leases = stored.leases.map((lease) => ({ ...lease, writtenMs: 0 }));
  const evidence = coded(stored.evidence);
  return {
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
    tables: cuts,
    leases,
    files,
  };
}

export const removalsIn = (entries: JournalEntry[]): Removal[] =>
  entries.flatMap((entry) => (entry.event === "remove" ? fromStored(entry) : []));

export function reordersIn(entries: JournalEntry[]): Reorder[] {
  return entries.flatMap((entry) => {
    if (entry.event !== "reorder") return [];
    const { version, time, trigger, event, code = UNCODED, evidence, ...reorder } = entry;
    return { ...reorder, code, evidence: coded(evidence) };
  });
}
