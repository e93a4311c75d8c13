// Everything that is stored. docs/on-disk-format.md describes it, and test/fixtures/formats has a sample of each version.
// Schemas are built on first use: most calls only write, and building them all takes as long as starting the process.

import * as z from "zod/mini";
import { canonicalAddress, canonicalCidr, FAMILIES } from "../cni/address.ts";
import { name } from "../cni/schema.ts";
import { MODES } from "../config/settings.ts";

export const FORMAT_VERSION = 1;

const BACKENDS = ["iptables-nft", "iptables-legacy", "nftables"] as const;
export type Backend = (typeof BACKENDS)[number];

const maybeText = () => z.optional(z.string());
const address = () => z.string().check(z.refine((written) => canonicalAddress(written) === written));
const cidr = () => z.string().check(z.refine((written) => canonicalCidr(written) === written));
const pod = () => z.optional(z.object({ name: z.string(), namespace: maybeText() }));
const mapping = () =>
  z.object({ protocol: z.string(), hostPort: z.int(), containerPort: z.int(), hostIP: z.optional(address()) });
const forward = () => z.extend(mapping(), { address: address() });
const subject = () => ({ id: z.optional(name()), network: z.optional(name()), pod: pod() });

export const vantage = () => ({ boot: z.string(), hostNamespace: z.int(), uptime: z.number() });

export const attachmentRecord = z.lazy(() =>
  z.object({
    version: z.literal(FORMAT_VERSION),
    id: name(),
    ifname: z.string(),
    network: name(),
    pod: pod(),
    criSandbox: z.boolean(),
    addresses: z.array(cidr()),
    /** Addresses that earlier ADDs gave this attachment. */
    replaced: z.array(address()),
    ports: z.array(mapping()),
    /** `birth` tells this namespace from a later one with the same path and inode. */
    netns: z.object({ path: maybeText(), inode: z.optional(z.int()), birth: maybeText() }),
    link: z.optional(z.object({ name: z.string(), index: z.optional(z.int()) })),
    ...vantage(),
    time: z.string(),
    origin: z.enum(["add", "check", "adoption"]),
    mode: z.optional(z.enum(MODES)),
    cniPath: maybeText(),
    /** What portmap had written when we were called. */
    firewall: z.optional(z.object({ backend: z.enum(BACKENDS), program: z.string(), forwards: z.array(forward()) })),
    deleted: z.optional(z.object({ time: z.string(), boot: z.string(), uptime: z.number() })),
  }),
);
export type AttachmentRecord = z.output<typeof attachmentRecord>;

const removedRule = () =>
  z.object({
    chain: z.string(),
    text: z.string(),
    position: z.int(),
    /** The next rule that stayed, by which this one finds its place again. */
    before: maybeText(),
    /** nftables only: the rule as `nft -j` printed it. */
    json: z.optional(z.object({ comment: z.string(), expr: z.array(z.unknown()) })),
  });

export const removal = () =>
  z.object({
    ...subject(),
    cause: z.enum(["stale", "replaced", "del", "forced"]),
    reason: z.string(),
    evidence: z.array(
      z.object({ witness: z.string(), says: z.enum(["alive", "dead", "unknown"]), reason: z.string() }),
    ),
    addresses: z.array(address()),
    forwards: z.array(forward()),
    cuts: z.array(
      z.object({
        backend: z.enum(BACKENDS),
        family: z.enum(FAMILIES),
        rules: z.array(removedRule()),
        /** The owner's own chain, if it goes too. */
        dropsChain: maybeText(),
      }),
    ),
    leases: z.array(z.object({ network: name(), address: address(), id: name(), ifname: maybeText() })),
  });
export type Removal = z.output<ReturnType<typeof removal>>;
/** What one removal takes from one table. */
export type Cut = Removal["cuts"][number];
export type RemovedRule = Cut["rules"][number];
export type Lease = Removal["leases"][number];

const journalEvent = () =>
  z.discriminatedUnion("event", [
    z.object({
      event: z.enum(["add", "del", "adopt"]),
      ...subject(),
      ifname: z.string(),
      addresses: z.array(cidr()),
      ports: z.array(mapping()),
      netns: maybeText(),
      /** The name that portmap gives this container's chain. */
      chain: z.string(),
    }),
    z.extend(removal(), { event: z.enum(["remove", "would-remove"]), batch: maybeText() }),
    z.object({
      event: z.enum(["remove-failed", "put-back", "undo", "repair", "install", "uninstall", "warning"]),
      batch: maybeText(),
      ...subject(),
      reason: z.string(),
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
