// Everything that is stored. docs/reference/on-disk-format.md describes it, and test/fixtures/formats has a sample of each version.
// Schemas are built on first use: most calls only write, and building them all takes as long as starting the process.

import * as z from "zod/mini";
import { canonicalAddress, canonicalCidr, FAMILIES } from "../cni/address.ts";
import { name } from "../cni/schema.ts";
import { MODES } from "../config/settings.ts";
import { BACKENDS } from "./record.ts";

export const FORMAT_VERSION = 1;

export const maybeText = () => z.optional(z.string());
export const address = () => z.string().check(z.refine((written) => canonicalAddress(written) === written));
export const cidr = () => z.string().check(z.refine((written) => canonicalCidr(written) === written));
export const pod = () => z.optional(z.object({ name: z.string(), namespace: maybeText() }));
export const mapping = () =>
  z.object({ protocol: z.string(), hostPort: z.int(), containerPort: z.int(), hostIP: z.optional(address()) });
export const forward = () => z.extend(mapping(), { address: address() });
/** The first release stored no codes. */
const reason = () => ({ code: maybeText(), reason: z.string() });
const subject = () => ({ id: z.optional(name()), network: z.optional(name()), pod: pod() });

export const bootStamp = () => ({ boot: z.string(), hostNamespace: z.int(), uptime: z.number() });

export const recordFields = () => ({
  id: name(),
  ifname: z.string(),
  network: name(),
  pod: pod(),
  criSandbox: z.boolean(),
  addresses: z.array(cidr()),
  replaced: z.array(address()),
  ports: z.array(mapping()),
  netns: z.object({ path: maybeText(), inode: z.optional(z.int()), birth: maybeText(), cookie: maybeText() }),
  link: z.optional(z.object({ name: z.string(), index: z.optional(z.int()) })),
  pidNamespace: maybeText(),
  caller: z.optional(z.object({ pid: z.int(), command: z.string() })),
  ...bootStamp(),
  time: z.string(),
  origin: z.enum(["add", "check", "adoption"]),
  mode: z.optional(z.enum(MODES)),
  cniPath: maybeText(),
  firewall: z.optional(z.object({ backend: z.enum(BACKENDS), program: z.string(), forwards: z.array(forward()) })),
  unmapped: z.optional(z.boolean()),
  deleted: z.optional(
    z.object({ time: z.string(), boot: z.string(), uptime: z.number(), byPortmap: z.optional(z.boolean()) }),
  ),
});

export const storedRecord = z.lazy(() => z.object({ version: z.literal(FORMAT_VERSION), ...recordFields() }));

export const placedRule = () =>
  z.object({
    chain: z.string(),
    text: z.string(),
    position: z.int(),
    before: maybeText(),
    json: z.optional(z.object({ comment: maybeText(), expr: z.array(z.unknown()) })),
  });

const tableRules = () =>
  z.array(
    z.object({
      writer: maybeText(),
      backend: z.enum(BACKENDS),
      family: z.enum(FAMILIES),
      isShared: z.optional(z.boolean()),
      rules: z.array(placedRule()),
      dropsChain: maybeText(),
    }),
  );

/** Whose rules a change is about, and on what evidence. */
const judged = () => ({
  ...subject(),
  ...reason(),
  evidence: z.array(z.object({ witness: z.string(), says: z.enum(["alive", "dead", "unknown"]), ...reason() })),
  addresses: z.array(address()),
  forwards: z.array(forward()),
});

export const storedRemoval = () =>
  z.object({
    ...judged(),
    cause: z.enum(["stale", "replaced", "del", "forced", "unused"]),
    delegated: z.optional(z.boolean()),
    routine: z.optional(z.boolean()),
    cuts: tableRules(),
    files: z.optional(
      z.array(
        z.object({
          path: z.string(),
          text: z.string(),
          writtenMs: z.number(),
          isLease: z.optional(z.boolean()),
          lock: maybeText(),
        }),
      ),
    ),
    leases: z.array(
      z.object({ network: name(), address: address(), id: name(), ifname: maybeText(), dir: maybeText() }),
    ),
  });
export type StoredRemoval = z.output<ReturnType<typeof storedRemoval>>;

/** A result file holds the conflist and the pod's annotations, and either can hold a secret. So only `undo` gets its text. */
export function redacted<Entry extends object>(entry: Entry & Pick<StoredRemoval, "files">) {
  return { ...entry, files: entry.files?.map(({ text, ...file }) => file) };
}

/** The events that carry a reason and no more. */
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
export const EVENTS = [...ATTACHMENT_EVENTS, ...REMOVAL_EVENTS, ...REORDER_EVENTS, ...PLAIN_EVENTS];

const journalEvent = () =>
  z.discriminatedUnion("event", [
    z.object({
      event: z.enum(ATTACHMENT_EVENTS),
      ...subject(),
      ifname: z.string(),
      addresses: z.array(cidr()),
      ports: z.array(mapping()),
      netns: maybeText(),
      /** The name that portmap gives this container's chain. */
      chain: z.string(),
    }),
    z.extend(storedRemoval(), { event: z.enum(REMOVAL_EVENTS), batch: maybeText() }),
    z.object({ event: z.enum(REORDER_EVENTS), ...judged(), ahead: z.array(z.object(subject())), moves: tableRules() }),
    z.object({
      event: z.enum(PLAIN_EVENTS),
      batch: maybeText(),
      ...subject(),
      ...reason(),
    }),
  ]);
export type JournalEvent = z.output<ReturnType<typeof journalEvent>>;

export const journalEntry = z.lazy(() =>
  z.intersection(
    z.object({ version: z.literal(FORMAT_VERSION), time: z.string(), trigger: z.string() }),
    journalEvent(),
  ),
);
export type JournalEntry = z.output<typeof journalEntry>;

// These two pass only between running calls of one release, and so have no version.
