// The stored form of records and journal entries. docs/reference/on-disk-format.md describes it, and
// test/fixtures/formats has a sample of each version. Schemas are built on first use, because most calls only write,
// and building them all takes as long as starting the process.

import * as z from "zod/mini";
import { addressSchema, cidrSchema, FAMILIES } from "../cni/address.ts";
import { leaseSchema, removedFileSchema } from "../cni/attachment.ts";
import { nameSchema, podSchema } from "../cni/names.ts";
import { forwardSchema, mappingSchema } from "../cni/ports.ts";
import { maybeText } from "../host/schema.ts";
import { BACKENDS, recordSchema } from "./record.ts";

export const FORMAT_VERSION = 1;

/** The first release stored no codes. */
const reason = () => ({ code: maybeText(), reason: z.string() });
const subject = () => ({
  id: z.optional(nameSchema()),
  network: z.optional(nameSchema()),
  pod: z.optional(podSchema()),
});

export const storedRecord = z.lazy(() => z.object({ ...recordSchema().shape, version: z.literal(FORMAT_VERSION) }));

export const placedRuleSchema = () =>
  z.object({
    chain: z.string(),
    text: z.string(),
    /** The rule's position in its chain, counted from 1. */
    position: z.int(),
    /**
     * The rule that this one goes just ahead of: the next rule that a removal left, or the rule that a reorder passes.
     */
    before: maybeText(),
    /** nftables only: the rule as `nft -j` printed it. For an element of the set `chain`, its key and any value. */
    json: z.optional(z.object({ comment: maybeText(), expr: z.array(z.unknown()) })),
  });

const tableRules = () =>
  z.array(
    z.object({
      writer: maybeText(),
      backend: z.enum(BACKENDS),
      family: z.enum(FAMILIES),
      isShared: z.optional(z.boolean()),
      rules: z.array(placedRuleSchema()),
      dropsChain: maybeText(),
    }),
  );

/** Whose rules a change is about, and on what evidence. */
const judged = () => ({
  ...subject(),
  ...reason(),
  evidence: z.array(z.object({ witness: z.string(), says: z.enum(["alive", "dead", "unknown"]), ...reason() })),
  addresses: z.array(addressSchema()),
  forwards: z.array(forwardSchema()),
});

export const storedRemoval = () =>
  z.object({
    ...judged(),
    cause: z.enum(["stale", "replaced", "del", "forced", "unused"]),
    delegated: z.optional(z.boolean()),
    routine: z.optional(z.boolean()),
    cuts: tableRules(),
    files: z.optional(z.array(removedFileSchema())),
    leases: z.array(leaseSchema()),
  });
export type StoredRemoval = z.output<ReturnType<typeof storedRemoval>>;

/**
 * Drops the text of removed files, which only `undo` needs. A result file holds the conflist and the pod's annotations,
 * and either can contain a secret.
 */
export function redacted<Entry extends object>(entry: Entry & Pick<StoredRemoval, "files">) {
  return { ...entry, files: entry.files?.map(({ text, ...file }) => file) };
}

/** The events that have only a subject and a reason. */
const PLAIN_EVENTS = [
  "remove-failed",
  "reorder-failed",
  "repair-failed",
  "flush-failed",
  "put-back",
  "undo",
  "repair",
  "flush",
  "install",
  "uninstall",
  "warning",
] as const;
const ATTACHMENT_EVENTS = ["add", "del", "adopt"] as const;
const REMOVAL_EVENTS = ["remove", "would-remove"] as const;
const REORDER_EVENTS = ["reorder", "would-reorder"] as const;
const OUTAGE_EVENTS = ["outage-start", "outage-end"] as const;
export const EVENTS = [...ATTACHMENT_EVENTS, ...REMOVAL_EVENTS, ...REORDER_EVENTS, ...OUTAGE_EVENTS, ...PLAIN_EVENTS];

/** A live pod's dead ports. `code` and `reason` are those of the first finding. */
export const outageSchema = () =>
  z.object({ ...subject(), code: z.string(), reason: z.string(), hostPorts: z.array(z.string()) });

const journalEventSchema = <Head extends z.core.$ZodShape>(head: Head) =>
  z.discriminatedUnion("event", [
    z.object({
      ...head,
      event: z.enum(ATTACHMENT_EVENTS),
      ...subject(),
      ifname: z.string(),
      addresses: z.array(cidrSchema()),
      ports: z.array(mappingSchema()),
      netns: maybeText(),
      /** The name that portmap gives this container's chain. */
      chain: z.string(),
    }),
    z.extend(storedRemoval(), { ...head, event: z.enum(REMOVAL_EVENTS), batch: maybeText() }),
    z.object({
      ...head,
      event: z.enum(REORDER_EVENTS),
      ...judged(),
      ahead: z.array(z.object(subject())),
      moves: tableRules(),
    }),
    z.extend(outageSchema(), {
      ...head,
      event: z.enum(OUTAGE_EVENTS),
      start: z.string(),
      seconds: z.optional(z.number()),
      /** `start` is when the port was last known to work, and the outage began at some time after that. */
      isUpperBound: z.optional(z.boolean()),
    }),
    z.object({
      ...head,
      event: z.enum(PLAIN_EVENTS),
      batch: maybeText(),
      ...subject(),
      ...reason(),
    }),
  ]);
export type JournalEvent = z.output<ReturnType<typeof journalEventSchema<Record<never, never>>>>;

export const journalEntry = z.lazy(() =>
  journalEventSchema({ version: z.literal(FORMAT_VERSION), time: z.string(), trigger: z.string() }),
);
export type JournalEntry = z.output<typeof journalEntry>;
