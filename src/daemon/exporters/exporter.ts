import type { Failure } from "../../host/failure.ts";
import type { JournalEntry, JournalEvent } from "../../store/formats.ts";
import type { Store } from "../../store/store.ts";
import type { ChangeResult } from "../../sweep/results.ts";
import type { NodeStatus } from "../round.ts";

export interface RoundReport {
  store: Store;
  results: ChangeResult[];
  /** Includes the failures of `results`, and has no repeats. */
  problems: Failure[];
  warnings: Failure[];
  /** Undefined if the round broke off. */
  status?: NodeStatus;
  /** The decisions that any process has journalled since the last round, including this watch. */
  journalled: JournalEntry[];
}

/** A place to which `watch` reports. */
export interface Exporter {
  /** Called with this watch's own events as they go into the journal. */
  changed?(events: JournalEvent[]): void;
  /** Must not wait for anything. */
  roundEnded(report: RoundReport): void;
  /** Why the exporter cannot deliver at present, if it cannot. */
  trouble?(): string | undefined;
}
