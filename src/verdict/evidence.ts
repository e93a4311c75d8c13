import * as z from "zod/mini";
import { type Attachment, cachedAttachmentSchema, datedLeaseSchema } from "../cni/attachment.ts";
import type { Moment } from "../host/boot-stamp.ts";
import { okValue, type ReadingsOf } from "../host/failure.ts";
import type { Infer } from "../host/schema.ts";
import { linkSchema, netnsViewSchema, processScanSchema } from "../netns/netns.ts";
import { describeRuntime, runtimeAnswerSchema } from "../runtimes/runtime.ts";
import { type AttachmentRecord, ledgerStateSchema, pastAttachmentSchema } from "../store/record.ts";
import { type RuleReading, savedPortsSchema } from "../writers/rules.ts";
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

/** The sources of evidence beside the rules. sweep/survey.ts has the reader of each. */
export const EVIDENCE_SOURCES = {
  ledger: { title: "the ledger", schema: ledgerStateSchema },
  links: { title: "the links", schema: () => z.array(linkSchema()) },
  processes: { title: "the processes", schema: processScanSchema },
  namespaces: { title: "the namespaces", schema: netnsViewSchema },
  leases: { title: "the leases", schema: () => z.array(datedLeaseSchema()) },
  cache: { title: "the result cache", schema: () => z.array(cachedAttachmentSchema()) },
  savedPorts: { title: "the runtimes' own files", schema: () => z.array(savedPortsSchema()) },
  journal: { title: "the journal", schema: () => z.array(pastAttachmentSchema()) },
  runtimes: { title: "the runtimes", schema: () => z.array(runtimeAnswerSchema()) },
};

export type EvidenceSource = keyof typeof EVIDENCE_SOURCES;

export type EvidenceValues = { [Name in EvidenceSource]: Infer<(typeof EVIDENCE_SOURCES)[Name]["schema"]> };

export interface Evidence extends ReadingsOf<EvidenceValues> {
  /** Just before the first reading. */
  readonly now: Moment;
  readonly graceSeconds: number;
  readonly calls: CurrentCall[];
  /** Read before all else: a pod that is born later has none among them, so it cannot look dead. */
  readonly rules: RuleReading;
  /** The sources, in the order in which they were read. */
  readonly order: string[];
}

/** Why the first of these sources that has no value has none. */
export function unread(evidence: Evidence, ...sources: EvidenceSource[]): Reason | undefined {
  for (const source of sources) {
    const reading = evidence[source];
    const { title } = EVIDENCE_SOURCES[source];
    if (reading?.ok === false) return because("source-failed", `cannot read ${title}: ${reading.error.message}`);
    if (!reading) return because("source-skipped", `there was no reading of ${title}`);
  }
  return undefined;
}

export function failedRuntimes({ runtimes }: Evidence): Reason[] {
  return (okValue(runtimes) ?? []).flatMap((answer) =>
    answer.outcome === "failed"
      ? because("runtime-failed", `${describeRuntime(answer)} could not be asked: ${answer.why}`)
      : [],
  );
}
