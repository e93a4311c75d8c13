import type { DatedLease, RemovedFile } from "../cni/attachment.ts";
import type { Pod } from "../cni/names.ts";
import type { Forward } from "../cni/ports.ts";
import type { TableRules } from "../writers/rules.ts";
import type { Reason, Testimony } from "./reason.ts";

/** Whom something is about, as far as that is known. */
export interface Subject {
  id?: string;
  network?: string;
  pod?: Pod;
}

/** The start of a removal of what no container uses. */
export const EMPTY_REMOVAL = {
  kind: "remove" as const,
  cause: "unused" as const,
  evidence: [],
  addresses: [],
  forwards: [],
  tables: [],
  leases: [],
};

/** The same in every plan that takes the same things, whatever the evidence. */
export const identityOfRemoval = ({ id, tables, leases, files = [] }: Removal): unknown[] => [
  id,
  tables.map(({ rules }) => rules.map(({ text }) => text)),
  leases.map(({ network, address }) => [network, address]),
  files.map(({ path }) => path),
];

/** The text of every rule that these take. */
export const textsIn = (removals: Removal[]): Set<string> =>
  new Set(removals.flatMap(({ tables }) => tables.flatMap(({ rules }) => rules.map(({ text }) => text))));

export const subjectOf = ({ id, network, pod }: Subject): Subject => ({ id, network, pod });

/** What is taken from one owner, and why. It is all that the journal needs to put it back. */
export interface Removal extends Subject, Reason<string> {
  kind: "remove";
  cause: "stale" | "replaced" | "del" | "forced" | "unused";
  evidence: Testimony<string>[];
  addresses: string[];
  forwards: Forward[];
  tables: TableRules[];
  leases: DatedLease[];
  /** Empty lease files, result files, and those from which a writer would bring the rules back. */
  files?: RemovedFile[];
  /** Their plugin was about to remove these rules itself, so this is no rescue. */
  isPortmapsJob?: boolean;
  /** It rests on a DEL that another process was serving. */
  delegated?: boolean;
}
