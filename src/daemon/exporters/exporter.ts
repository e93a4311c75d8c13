import type { Failure } from "../../host/failure.ts";
import type { JournalEntry, JournalEvent } from "../../store/formats.ts";
import type { Store } from "../../store/store.ts";
import type { ChangeResult } from "../../sweep/results.ts";
import type { Outage } from "../outages.ts";
import type { NodeStatus } from "../round.ts";

export interface RoundReport {
  store: Store;
  results: ChangeResult[];
  /** Includes the failures of `results`, and has no repeats. */
  problems: Failure[];
  warnings: Failure[];
  /** Undefined if the round broke off. */
  status?: NodeStatus;
  /** The outages that go on. Undefined if they are not known. */
  outages?: Outage[];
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
  /** Why the cluster may have a wrong picture of this node, or this node of the cluster. The pod is then not ready. */
  whyOutOfTouch?(): string | undefined;
}
