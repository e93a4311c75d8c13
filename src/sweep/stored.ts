// A removal as the journal, `pending/` and JSON output have it. Those names are public, and never change.
import { type JournalEntry, redacted, type StoredRemoval } from "../store/formats.ts";
import type { Removal } from "../verdict/plan.ts";

export function toStored({ tables, leases, isRoutine, ...rest }: Removal): StoredRemoval {
  return {
    ...rest,
    routine: isRoutine || undefined,
    cuts: tables,
    leases: leases.map(({ writtenMs, ...lease }) => lease),
  };
}

export const toPublic = (removal: Removal): object => redacted(toStored(removal));

/** The first release stored no codes. */
const UNCODED = "uncoded";

export function fromStored(stored: StoredRemoval): Removal {
  const { id, network, pod, cause, delegated, code = UNCODED, reason, addresses, forwards, cuts, files } = stored;
  const leases = stored.leases.map((lease) => ({ ...lease, writtenMs: 0 }));
  const evidence = stored.evidence.map((testimony) => ({ ...testimony, code: testimony.code ?? UNCODED }));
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
