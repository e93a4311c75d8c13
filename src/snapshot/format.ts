// The file that `ledger snapshot` writes. docs/reference/on-disk-format.md describes it, and test/fixtures/snapshots
// has samples.

import * as z from "zod/mini";
import { momentSchema } from "../host/boot-stamp.ts";
import type { Result } from "../host/failure.ts";
import { decode, describeInvalid, readingOf, texts, validate } from "../host/schema.ts";
import { printableJson } from "../host/text.ts";
import { listedRulesSchema } from "../netfilter/chains.ts";
import { flowCountSchema } from "../netfilter/conntrack.ts";
import { serviceCheckSchema } from "../services/check.ts";
import { proxyRulesSchema } from "../services/rules.ts";
import { journalEntry } from "../store/formats.ts";
import { type CurrentCall, EVIDENCE_SOURCES, type Evidence, type EvidenceValues } from "../verdict/evidence.ts";
import { ruleReadingSchema } from "../writers/saved-rules.ts";
import { savedAnswersSchema } from "./answers.ts";
import { SOURCES, type SourceValues } from "./sources.ts";

const FORMAT = 1;

export const MOST_SNAPSHOT_MIB = 256;

/** The schema of a reading of each of these sources, by name. */
function readingsOf<Values>(sources: { [Name in keyof Values]: { schema(): z.ZodMiniType<Values[Name]> } }) {
  const declared = Object.entries<{ schema(): z.ZodMiniType }>(sources);
  return Object.fromEntries(declared.map(([name, { schema }]) => [name, readingOf(schema())])) as unknown as {
    [Name in keyof Values]: z.ZodMiniOptional<z.ZodMiniType<Result<Values[Name]>>>;
  };
}

const { savedPorts, ...otherEvidence } = readingsOf<EvidenceValues>(EVIDENCE_SOURCES);

/** `savedPorts` is stored under the name `publications`. */
const evidence = z.codec(
  z.object({
    now: momentSchema(),
    graceSeconds: z.number(),
    // Always empty, because a snapshot is never taken during a CNI call.
    calls: z.array(z.custom<CurrentCall>(() => false)),
    order: texts(),
    rules: ruleReadingSchema(),
    ...otherEvidence,
    publications: savedPorts,
  }),
  z.custom<Evidence>(),
  {
    decode: ({ publications, ...rest }) => ({ ...rest, savedPorts: publications }),
    encode: ({ savedPorts, ...rest }) => ({ ...rest, publications: savedPorts }),
  },
);

/** Validates a file that is read, and selects what is written: a field that no schema names never leaves the node. */
const savedNode = z.object({
  /** The version of `ledger` that wrote the file. */
  version: z.string(),
  node: z.string(),
  evidence,
  sources: z.object(readingsOf<SourceValues>(SOURCES)),
  netfilter: readingOf(z.object({ rules: listedRulesSchema(), answers: savedAnswersSchema() })),
  proxyRules: readingOf(z.array(proxyRulesSchema())),
  // Its tables are saved once, as `proxyRules`.
  services: readingOf(z.omit(serviceCheckSchema(), { tables: true })),
  flows: readingOf(z.array(flowCountSchema())),
  journal: readingOf(z.array(journalEntry)),
});

export type SavedNode = z.output<typeof savedNode>;

/** Bun's and Node's JSON errors quote the text that failed to parse. Cut that text, so that it is not saved. */
const withoutQuotedJson = (_key: string, value: unknown) =>
  typeof value === "string" ? value.replace(/(?<=JSON Parse error|Unexpected token).*/s, "…") : value;

export function encodeSnapshot(saved: SavedNode): string {
  const encoded = z.safeEncode(savedNode, saved);
  if (!encoded.success) throw new Error(`what was read cannot be saved: ${describeInvalid(encoded.error)}`);
  return printableJson(JSON.stringify({ ledgerSnapshot: FORMAT, ...encoded.data }, withoutQuotedJson));
}

export function decodeSnapshot(json: string): SavedNode {
  const file = decode(z.looseObject({ ledgerSnapshot: z.optional(z.int()), version: z.optional(z.unknown()) }), json);
  if (!file.ledgerSnapshot) throw new Error("it is not a file of `ledger snapshot`");
  if (file.ledgerSnapshot > FORMAT)
    throw new Error(`it has format ${file.ledgerSnapshot}, which needs ledger ${file.version} or later`);
  return validate(savedNode, file);
}
