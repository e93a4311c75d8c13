import type { Reading } from "../host/failure.ts";
import type { Destination, FlowCount } from "../netfilter/conntrack.ts";
import type { ServiceCheck } from "../services/check.ts";
import type { Mismatch } from "../services/compare.ts";
import type { ProxyRules } from "../services/rules.ts";
import type { JournalEntry } from "../store/formats.ts";
import type { JournalFilter } from "../store/journal.ts";
import type { TraceRequest } from "../trace/ports.ts";
import type { Survey } from "../verdict/inquiry.ts";
import type { Snapshot } from "./snapshot.ts";
import type { Followed } from "./traces.ts";

/** All that `list`, `doctor` and `explain` know of a node: of this one, of a saved one, or of one whose rules were pasted. */
export interface NodeReader {
  survey(): Promise<Survey>;
  snapshot(survey: Survey): Promise<Snapshot>;
  follow(survey: Survey, requests: TraceRequest[], from?: string): Promise<Followed[]>;
  /** `only` picks the mismatches that are worth a second reading. */
  services(only?: (mismatch: Mismatch) => boolean): Promise<Reading<ServiceCheck>>;
  proxyRules(): Promise<ProxyRules[]>;
  flows(destinations: Destination[]): FlowCount[];
  /** It may give more than the filter asks for. Undefined where there is no journal to ask. */
  journal?(only?: JournalFilter): IteratorObject<JournalEntry>;
}
