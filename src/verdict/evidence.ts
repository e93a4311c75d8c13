// The evidence from which verdicts are made. docs/design/verdicts.md is the specification of this directory.
//
// Evidence is a set of readings. Each is taken at its own moment while pods come and go, and any of them can fail. So a
// pod is never dead merely because it was not found: either a fact about its attachment proves that it has ended, or
// the search must have been able to find it. No code in this directory does I/O or reads a clock.

import * as z from "zod/mini";
import { type Attachment, cachedAttachmentSchema, datedLeaseSchema } from "../cni/attachment.ts";
import { containerNameSchema } from "../cni/names.ts";
import type { Moment } from "../host/boot-stamp.ts";
import { okValue, type ReadingsOf } from "../host/failure.ts";
import type { Infer } from "../host/schema.ts";
import { linkSchema, netnsViewSchema, processScanSchema } from "../netns/netns.ts";
import { describeRuntime, runtimeAnswerSchema } from "../runtimes/runtime.ts";
import { type AttachmentRecord, ledgerStateSchema, pastAttachmentSchema } from "../store/record.ts";
import { publishedSchema } from "../writers/published.ts";
import { type RuleReading, savedPortsSchema } from "../writers/rules.ts";
import { because, type Reason } from "./reason.ts";

/** A CNI call that is being served. */
export interface CurrentCall extends Attachment {
  verb: "ADD" | "DEL" | "CHECK";
  /** The pod's addresses, from the result of the plugins before us. */
  addresses: string[];
  /** The record as this call has updated it, even if writing it to disk failed. */
  record?: AttachmentRecord;
  /** The call is a DEL with port mappings, so portmap will remove this network's rules itself. */
  isServedByPortmap?: boolean;
  /** The call runs in another process, which waits for this sweep and may stop waiting at any moment. */
  isDelegated?: boolean;
}

/** The sources of evidence other than the rules. sweep/survey.ts has the reader of each. */
export const EVIDENCE_SOURCES = {
  ledger: { title: "the ledger", schema: ledgerStateSchema },
  links: { title: "the links", schema: () => z.array(linkSchema()) },
  processes: { title: "the processes", schema: processScanSchema },
  namespaces: { title: "the namespaces", schema: netnsViewSchema },
  leases: { title: "the leases", schema: () => z.array(datedLeaseSchema()) },
  cache: { title: "the result cache", schema: () => z.array(cachedAttachmentSchema()) },
  savedPorts: { title: "the runtimes' own files", schema: () => z.array(savedPortsSchema()) },
  published: { title: "the published ports", schema: () => z.array(publishedSchema()) },
  names: { title: "the containers' names", schema: () => z.array(containerNameSchema()) },
  journal: { title: "the journal", schema: () => z.array(pastAttachmentSchema()) },
  runtimes: { title: "the runtimes", schema: () => z.array(runtimeAnswerSchema()) },
};

export type EvidenceSource = keyof typeof EVIDENCE_SOURCES;

export type EvidenceValues = { [Name in EvidenceSource]: Infer<(typeof EVIDENCE_SOURCES)[Name]["schema"]> };

export interface Evidence extends ReadingsOf<EvidenceValues> {
  /** The time just before the first reading. */
  readonly now: Moment;
  readonly graceSeconds: number;
  readonly calls: CurrentCall[];
  /** The rules are read first, so a pod that starts during the survey has none here and cannot look dead. */
  readonly rules: RuleReading;
  /** The sources, in the order in which they were read. */
  readonly order: string[];
}

/** Why the first unread one of these sources was not read. Undefined if all were read. */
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
