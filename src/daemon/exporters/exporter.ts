import type { JournalEvent } from "../../store/formats.ts";
import type { Store } from "../../store/store.ts";
import type { Outcome } from "../../sweep/outcome.ts";
import type { Snapshot } from "../round.ts";

export interface RoundReport {
  store: Store;
  outcome: Outcome;
  /** Undefined if the round broke off. */
  snapshot?: Snapshot;
}

/** A place to which `watch` reports. */
export interface Exporter {
  /** Each change, as it goes into the journal. */
  changed?(events: JournalEvent[]): void;
  roundEnded(report: RoundReport): void;
}
