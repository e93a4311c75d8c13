// Everything that is stored. docs/on-disk-format.md describes it, and test/fixtures/formats holds a sample of each version.
import * as z from "zod/mini";
import { canonicalAddress, canonicalCidr, FAMILIES } from "../cni/address.ts";
import { name } from "../cni/schema.ts";
import { MODES } from "../config/settings.ts";

export const FORMAT_VERSION = 1;

export const BACKENDS = ["iptables-nft", "iptables-legacy", "nftables"] as const;
export type Backend = (typeof BACKENDS)[number];

const text = z.string();
const maybeText = z.optional(text);
const address = text.check(z.refine((written) => canonicalAddress(written) === written));
const cidr = text.check(z.refine((written) => canonicalCidr(written) === written));
const pod = z.optional(z.object({ name: text, namespace: maybeText }));
const mapping = { protocol: text, hostPort: z.int(), containerPort: z.int(), hostIP: z.optional(address) };
const forward = z.object({ ...mapping, address });

export const vantage = { boot: text, hostNamespace: z.int(), uptime: z.number() };

export const attachmentRecord = z.object({
  version: z.literal(FORMAT_VERSION),
  id: name,
  ifname: text,
  network: name,
  pod,
  criSandbox: z.boolean(),
  addresses: z.array(cidr),
  /** Addresses that earlier ADDs gave this attachment. */
  replaced: z.array(address),
  ports: z.array(z.object(mapping)),
  /** `birth` tells this namespace from a later one with the same path and inode. */
  netns: z.object({ path: maybeText, inode: z.optional(z.int()), birth: maybeText }),
  link: z.optional(z.object({ name: text, index: z.optional(z.int()) })),
  ...vantage,
  time: text,
  origin: z.enum(["add", "check", "adoption"]),
  mode: z.optional(z.enum(MODES)),
  cniPath: maybeText,
  /** What portmap had written when we were called. */
  firewall: z.optional(z.object({ backend: z.enum(BACKENDS), program: text, forwards: z.array(forward) })),
  deleted: z.optional(z.object({ time: text, boot: text, uptime: z.number() })),
});
export type AttachmentRecord = z.output<typeof attachmentRecord>;

const testimony = z.object({ witness: text, says: z.enum(["alive", "dead", "unknown"]), reason: text });

const removedRule = z.object({
  chain: text,
  text,
  position: z.int(),
  /** The next rule that stayed, by which this one finds its place again. */
  before: maybeText,
  /** nftables only: the rule as `nft -j` printed it. */
  json: z.optional(z.object({ comment: text, expr: z.array(z.unknown()) })),
});
export type RemovedRule = z.output<typeof removedRule>;

/** What one removal takes from one table. */
const cut = z.object({
  backend: z.enum(BACKENDS),
  family: z.enum(FAMILIES),
  rules: z.array(removedRule),
  /** The owner's own chain, if it goes too. */
  dropsChain: maybeText,
});
export type Cut = z.output<typeof cut>;

const lease = z.object({ network: name, address, id: name, ifname: maybeText });
export type Lease = z.output<typeof lease>;

const subject = { id: z.optional(name), network: z.optional(name), pod };

export const removal = z.object({
  ...subject,
  cause: z.enum(["stale", "replaced", "del", "forced"]),
  reason: text,
  evidence: z.array(testimony),
  addresses: z.array(address),
  forwards: z.array(forward),
  cuts: z.array(cut),
  leases: z.array(lease),
});
export type Removal = z.output<typeof removal>;

const journalEvent = z.union([
  z.object({
    event: z.enum(["add", "del", "adopt"]),
    ...subject,
    ifname: text,
    addresses: z.array(cidr),
    ports: z.array(z.object(mapping)),
    netns: maybeText,
    /** The name that portmap gives this container's chain. */
    chain: text,
  }),
  z.object({ event: z.enum(["remove", "would-remove"]), batch: maybeText, ...removal.shape }),
  z.object({
    event: z.enum(["remove-failed", "put-back", "undo", "repair", "install", "uninstall", "warning"]),
    batch: maybeText,
    ...subject,
    reason: text,
  }),
]);
export type JournalEvent = z.output<typeof journalEvent>;

export const journalEntry = z.intersection(
  z.object({ version: z.literal(FORMAT_VERSION), time: text, trigger: text }),
  journalEvent,
);
export type JournalEntry = z.output<typeof journalEntry>;
