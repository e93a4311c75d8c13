import type { Failure } from "../../host/failure.ts";
import type { JournalEntry, JournalEvent } from "../../store/formats.ts";
import type { Store } from "../../store/store.ts";
import type { ChangeResult } from "../../sweep/results.ts";
import type { NodeStatus } from "../round.ts";

export interface RoundReport {
  store: Store;
  results: ChangeResult[];
  /** With those of the results, and without repeats. */
  problems: Failure[];
  warnings: Failure[];
  /** Undefined if the round broke off. */
  status?: NodeStatus;
  /** The decisions that anybody has journalled since the last round, this watch too. */
  journalled: JournalEntry[];
}

/** A place to which `watch` reports. */
export interface Exporter {
  /** Each change, as it goes into the journal. */
  changed?(events: JournalEvent[]): void;
  /** Must not wait for anything. */
  roundEnded(report: RoundReport): void;
  /** Why it cannot deliver, if that is so. */
  trouble?(): string | undefined;
}
