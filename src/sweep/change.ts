// Every change that `ledger` makes to a node's rules, leases or flows is a `Change`. It is plain data: whom it is
// about, why it is made, and its steps. Only apply.ts carries changes out.

import type { Family } from "../cni/address.ts";
import type { DatedLease, RemovedFile } from "../cni/attachment.ts";
import { shortHash } from "../host/hash.ts";
import type { Flow } from "../netfilter/conntrack.ts";
import type { Iptables } from "../netfilter/iptables/tools.ts";
import type { JournalEvent } from "../store/formats.ts";
import type { Reason } from "../verdict/reason.ts";
import { identityOfRemoval, type Removal, type Subject, subjectOf } from "../verdict/removal.ts";
import type { Reorder } from "../verdict/reorder.ts";
import { placedLast } from "../writers/placement.ts";
import type { RuleRewrite } from "../writers/port-writer.ts";
import type { TableRules } from "../writers/rules.ts";
import { isByDaemon } from "../writers/writers.ts";
import { storedReorder, toStored } from "./stored.ts";

/** The kinds of step, each with the items that it works on. */
export interface StepItems {
  removeSavedPorts: RemovedFile;
  removeRules: TableRules;
  releaseLeases: DatedLease;
  removeFiles: RemovedFile;
  reorderRules: TableRules;
  restoreOrder: TableRules;
  putBackRules: TableRules;
  restoreFiles: RemovedFile;
  restoreLeases: DatedLease;
  rewriteRules: RuleRewrite;
  deleteFlows: Flow;
  deleteChain: { iptables: Iptables; family: Family; table: string; chain: string };
}

export type StepKind = keyof StepItems;

export type Steps = { [Kind in StepKind]?: StepItems[Kind][] };

/** The order in which the steps of a change run. */
export const STEP_ORDER: StepKind[] = [
  // Before the rules, because their writer could otherwise restore them from these files at once.
  "removeSavedPorts",
  "removeRules",
  // After the rules, so that an address is never given out while a rule still leads to it.
  "releaseLeases",
  "removeFiles",
  "reorderRules",
  "restoreOrder",
  "putBackRules",
  "restoreFiles",
  "restoreLeases",
  "rewriteRules",
  "deleteFlows",
  "deleteChain",
];

/**
 * Reverses a removal or a reorder. A `put-back` corrects a removal that raced with a restart, and an `undo` is made for
 * an operator.
 */
interface Reversal extends Subject, Reason<string> {
  kind: "put-back" | "undo";
  of: Removal | Reorder;
}

/** A change that restores the correct state of the node, and so has no inverse. */
interface Correction extends Subject {
  kind: "repair" | "flush";
  code?: string;
  reason: string;
  steps: Steps;
}

export type Change = Removal | Reorder | Reversal | Correction;

export const invert = (of: Removal | Reorder, kind: Reversal["kind"], { code, reason }: Reason<string>): Reversal => ({
  kind,
  ...subjectOf(of),
  code,
  reason,
  of,
});

export const isReversal = (change: Change): change is Reversal => "of" in change;

export function stepsOf(change: Change): Steps {
  if ("steps" in change) return change.steps;
  if (change.kind === "reorder") return { reorderRules: change.moves };
  if (change.kind === "remove") {
    const { tables, leases, files = [] } = change;
    // Only the files in which a writer saves its ports have a `lock`.
    const { saved, other } = Object.groupBy(files, ({ lock }) => (lock ? "saved" : "other"));
    return { removeSavedPorts: saved, removeRules: tables, releaseLeases: leases, removeFiles: other };
  }
  const { of } = change;
  if (of.kind === "reorder") return { restoreOrder: of.moves };
  // A daemon's rule is put back in case a later container relies on it. At its old position it could take a port again.
  const tables = of.tables.map((table) =>
    change.kind === "put-back" && isByDaemon(table) ? placedLast(table) : table,
  );
  return { putBackRules: tables, restoreFiles: of.files, restoreLeases: of.leases };
}

/** `batch` ties a removal's entry to its note in `pending/`. */
export function journalEventOf(change: Change, batch?: string): JournalEvent {
  if (change.kind === "remove") return { event: "remove", batch, ...toStored(change) };
  if (change.kind === "reorder") return { event: "reorder", ...storedReorder(change) };
  return { event: change.kind, ...subjectOf(change), code: change.code, reason: change.reason };
}

/**
 * A key that is equal for changes that make the same writes. The reason of a removal or a reorder is left out, because
 * it quotes evidence, which can vary.
 */
export const changeKey = (change: Change): string => shortHash(JSON.stringify(identityOf(change)), 16);

function identityOf(change: Change): unknown[] {
  if (change.kind === "remove") return identityOfRemoval(change);
  if (change.kind === "reorder") return [change.id, change.forwards, change.ahead];
  return [change.kind, change.id, change.reason];
}
