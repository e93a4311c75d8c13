import type { Attachment, CachedAttachment, DatedLease } from "../cni/attachment.ts";
import type { Moment } from "../host/boot-stamp.ts";
import { okValue, type Result } from "../host/failure.ts";
import type { Link, NetnsView, ProcessScan } from "../netns/netns.ts";
import { describeRuntime, type RuntimeAnswer } from "../runtimes/runtime.ts";
import type { AttachmentRecord, LedgerState, PastAttachment } from "../store/record.ts";
import type { RuleReading, SavedPorts } from "../writers/rules.ts";
import { because, type Reason } from "./reason.ts";

// All that a verdict is made from. docs/design/verdicts.md is the specification of this directory.
//
// Evidence is a set of readings, each taken at its own moment while pods come and go, and any of which can fail. So the
// code here never asks "was it found?" alone. It asks whether a fact about this very attachment proves its end, and
// otherwise whether the search that found nothing could have found it. Nothing here reads, writes or looks at a clock.

/** A CNI call that is being served. */
export interface CurrentCall extends Attachment {
  verb: "ADD" | "DEL" | "CHECK";
  /** From the result of the plugins before us. */
  addresses: string[];
  /** The record as this call leaves it, even if the disk did not take it. */
  record?: AttachmentRecord;
  /** A DEL with mappings, on which the port plugin removes this network's rules by itself. */
  isServedByPlugin?: boolean;
  /** It is another process's, which waits for this sweep and may give up at any moment. */
  isDelegated?: boolean;
}

export interface Sources {
  ledger: LedgerState;
  links: Link[];
  processes: ProcessScan;
  namespaces: NetnsView;
  leases: DatedLease[];
  cache: CachedAttachment[];
  publications: SavedPorts[];
  journal: PastAttachment[];
  runtimes: RuntimeAnswer[];
}
export type Source = keyof Sources;
export type Readings = { readonly [Name in Source]?: Result<Sources[Name]> };

export interface Evidence extends Readings {
  /** Just before the first reading. */
  readonly now: Moment;
  readonly graceSeconds: number;
  readonly calls: CurrentCall[];
  /** Read before all else: a pod that is born later has none among them, so it cannot look dead. */
  readonly rules: RuleReading;
  /** The sources, in the order in which they were read. */
  readonly order: Source[];
}

const SOURCE_NAMES: Record<Source, string> = {
  ledger: "the ledger",
  links: "the links",
  processes: "the processes",
  namespaces: "the namespaces",
  leases: "the leases",
  cache: "the result cache",
  publications: "the runtimes' own files",
  journal: "the journal",
  runtimes: "the runtimes",
};

/** Why the first of these sources that has no value has none. */
export function unread(evidence: Readings, ...sources: Source[]): Reason | undefined {
  for (const source of sources) {
    const reading = evidence[source];
    if (reading?.ok === false)
      return because("source-failed", `cannot read ${SOURCE_NAMES[source]}: ${reading.error.message}`);
    if (!reading) return because("source-skipped", `there was no reading of ${SOURCE_NAMES[source]}`);
  }
  return undefined;
}

export const SOURCES = Object.keys(SOURCE_NAMES) as Source[];

export function failedRuntimes({ runtimes }: Readings): Reason[] {
  return (okValue(runtimes) ?? []).flatMap((answer) =>
    answer.outcome === "failed"
      ? because("runtime-failed", `${describeRuntime(answer)} could not be asked: ${answer.why}`)
      : [],
  );
}
