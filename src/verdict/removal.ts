// A removal as data: what a sweep takes from one owner, and why.

import type { DatedLease, RemovedFile } from "../cni/attachment.ts";
import type { Pod } from "../cni/names.ts";
import type { Forward } from "../cni/ports.ts";
import type { TableRules } from "../writers/rules.ts";
import type { Reason, Testimony } from "./reason.ts";

/** The container that a change or a finding is about, as far as that is known. */
export interface Subject {
  id?: string;
  network?: string;
  pod?: Pod;
}

/** The journal stores all of this, which is enough to put everything back. */
export interface Removal extends Subject, Reason<string> {
  kind: "remove";
  cause: "stale" | "replaced" | "del" | "forced" | "unused";
  evidence: Testimony<string>[];
  addresses: string[];
  forwards: Forward[];
  tables: TableRules[];
  leases: DatedLease[];
  /** Empty lease files, result files, and files from which a writer would restore the rules. */
  files?: RemovedFile[];
  /** portmap was about to remove these rules itself, so the removal does not count as a rescue. */
  isPortmapsJob?: boolean;
  /** The removal rests on a DEL that another process was serving. */
  delegated?: boolean;
}

/** The defaults for a removal of something that no container uses. */
export const EMPTY_REMOVAL = {
  kind: "remove" as const,
  cause: "unused" as const,
  evidence: [],
  addresses: [],
  forwards: [],
  tables: [],
  leases: [],
};

/** A value that is equal for any two removals that take the same things, whatever their evidence. */
export const identityOfRemoval = ({ id, tables, leases, files = [] }: Removal): unknown[] => [
  id,
  tables.map(({ rules }) => rules.map(({ text }) => text)),
  leases.map(({ network, address }) => [network, address]),
  files.map(({ path }) => path),
];

/** The text of every rule that these removals take. */
export const textsIn = (removals: Removal[]): Set<string> =>
  new Set(removals.flatMap(({ tables }) => tables.flatMap(({ rules }) => rules.map(({ text }) => text))));

export const subjectOf = ({ id, network, pod }: Subject): Subject => ({ id, network, pod });
