import type { Pod } from "../cni/args.ts";
import type { CachedAttachment } from "../cni/cache.ts";
import type { FoundLease } from "../cni/leases.ts";
import type { Forward } from "../cni/ports.ts";
import type { RuleReading } from "../firewall/rules.ts";
import type { Vantage } from "../host/clock.ts";
import type { Link } from "../netns/links.ts";
import type { Namespace, View } from "../netns/view.ts";
import type { RuntimeAnswer } from "../runtimes/sandbox.ts";
import type { Cut, Lease, Removal } from "../store/formats.ts";
import type { Journal } from "../store/journal.ts";
import type { RecordFile } from "../store/records.ts";

export interface LedgerState {
  files: RecordFile[];
  /** The ID keys of owners that `ledger undo` holds. */
  holds: string[];
}

export interface Identity {
  id: string;
  network: string;
  pod?: Pod;
}

/** All that a sweep reads and changes. The model-based test puts a simulated node behind it. */
export interface Node {
  now(): Vantage;
  readRules(): Promise<RuleReading>;
  readLedger(): Promise<LedgerState>;
  readLeases(): Promise<FoundLease[]>;
  readCache(): Promise<CachedAttachment[]>;
  readLinks(): Promise<Link[]>;
  /** The containers with these chain fingerprints, as far as the journal remembers them. */
  recallOwners(fingerprints: string[]): Promise<Identity[]>;
  /** Processes only: cheap, and enough to prove most owners alive. */
  glance(): Promise<View>;
  surveyNamespaces(): Promise<View>;
  birthAt(path: string): string | undefined;
  tracePeers(namespaces: Namespace[]): Promise<Map<number, Link[]>>;
  askRuntimes(): Promise<RuntimeAnswer[]>;

  journal: Journal;
  /** The latest removals that the journal has for this ID. */
  recallRemovals(id: string): Promise<Removal[]>;
  /** Notes removals that await their second look. Returns the batch's name. */
  beginBatch(removals: Removal[]): Promise<string>;
  endBatch(batch: string): Promise<void>;
  /** What other sweeps have begun and not ended: they were killed, or are still at it. */
  unendedRemovals(): Promise<Removal[]>;

  removeRules(cuts: Cut[], isolate: boolean): Promise<Map<Cut, string>>;
  putBackRules(cuts: Cut[]): Promise<boolean>;
  releaseLeases(leases: Lease[]): Promise<void>;
  restoreLeases(leases: Lease[]): Promise<boolean>;
  flushFlowsTo(forwards: Forward[]): Promise<void>;
  flushFlowsPast(forwards: Forward[]): Promise<void>;
}
