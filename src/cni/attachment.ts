// What other CNI programs keep on disk about an attachment: host-local's leases and libcni's cached results. Both
// survive a lost DEL and a reboot, so neither proves that a pod is alive.

import * as z from "zod/mini";
import { type Infer, maybeFlag, maybeText, nullableList, nullableText } from "../host/schema.ts";
import { addressSchema, canonicalCidr, cidrSchema } from "./address.ts";
import { conflistSchema } from "./conflist.ts";
import { nameSchema, workloadSchema } from "./names.ts";
import { mappingSchema } from "./ports.ts";

/** One interface of one container on one network. */
export const attachmentSchema = () => z.object({ id: nameSchema(), ifname: z.string(), network: nameSchema() });
export type Attachment = Infer<typeof attachmentSchema>;

/** host-local's reservation of one address. */
export const leaseSchema = () =>
  z.object({
    network: nameSchema(),
    address: addressSchema(),
    id: nameSchema(),
    /** Absent before host-local 0.8. */
    ifname: maybeText(),
    /** host-local's `dataDir`, if it differs from the `leaseDir` setting. */
    dir: maybeText(),
  });
export type Lease = Infer<typeof leaseSchema>;

export const datedLeaseSchema = () =>
  z.object({
    ...leaseSchema().shape,
    writtenMs: z.number(),
    /** The file's time was ahead of the wall clock when it was read. */
    isAhead: maybeFlag(),
  });
export type DatedLease = Infer<typeof datedLeaseSchema>;

/** libcni's copy of an ADD's result, written once the whole chain has succeeded. */
export const cachedAttachmentSchema = () =>
  z.object({
    ...attachmentSchema().shape,
    ...workloadSchema().shape,
    ...resultSummarySchema().shape,
    /** The mappings that portmap was given. */
    mappings: z.array(mappingSchema()),
    /** The mappings that the runtime asked for, whether or not the chain serves them. */
    askedFor: z.optional(z.array(mappingSchema())),
    /** The conflist that the ADD ran. */
    conflist: z.optional(conflistSchema()),
    writtenMs: z.number(),
  });
export type CachedAttachment = Infer<typeof cachedAttachmentSchema>;

/** A file of host-local's or libcni's, as it was read. */
const cniFileSchema = () => z.object({ path: z.string(), text: z.string(), writtenMs: z.number() });
export type CniFile = Infer<typeof cniFileSchema>;

/** A file that is named for an address, whether or not it holds a lease. */
export const leaseFileSchema = () => z.extend(z.omit(leaseSchema(), { id: true, ifname: true }), cniFileSchema().shape);
export type LeaseFile = Infer<typeof leaseFileSchema>;

export const cacheFileSchema = () =>
  z.object({
    path: z.string(),
    writtenMs: z.number(),
    /** Set if the file is not JSON. */
    damage: z.optional(z.enum(["empty", "corrupt"])),
    /** Undefined also for the bare result that libcni kept before 0.8. */
    cached: z.optional(cachedAttachmentSchema()),
    /** The container's ID, if the file's content or name shows it. */
    id: maybeText(),
  });
export type CacheFile = Infer<typeof cacheFileSchema>;

/** A removed file, as the journal keeps it. */
export const removedFileSchema = () =>
  z.extend(cniFileSchema(), {
    /** The file is in host-local's directory, which may be changed only under host-local's lock. */
    isLease: maybeFlag(),
    /** The lock of a writer that makes rules from this file. */
    lock: maybeText(),
  });

export type RemovedFile = Infer<typeof removedFileSchema>;

/** What `ledger` takes from the result of the plugins before it. */
const resultSummarySchema = () =>
  z.object({ cidrs: z.array(cidrSchema()), hostLink: maybeText(), sandboxPath: maybeText() });
export type ResultSummary = Infer<typeof resultSummarySchema>;

// Go writes a nil slice as `null`.
export const wireResult = z.object({
  interfaces: nullableList(z.object({ name: nullableText(), sandbox: nullableText() })),
  ips: nullableList(z.object({ address: nullableText(), interface: z.nullish(z.number()) })),
});

export function summarizeResult(result: z.output<typeof wireResult>, ifname: string): ResultSummary {
  const interfaces = result.interfaces ?? [];
  const ips = result.ips ?? [];
  const podSide = interfaces.findIndex((link) => link.sandbox);
  // The host's veth is listed just before the pod's interface: after the bridge, and before any ifb that bandwidth
  // adds.
  const hostSide = podSide === -1 ? interfaces.find((link) => link.name !== ifname) : interfaces[podSide - 1];
  // As in portmap, an address counts unless the result assigns it to another interface.
  const isPodAddress = (index = -1) => (interfaces[index]?.name ?? ifname) === ifname;
  return {
    cidrs: ips
      .filter((ip) => isPodAddress(ip.interface ?? undefined))
      .flatMap((ip) => canonicalCidr(ip.address ?? "") ?? []),
    hostLink: hostSide?.name || undefined,
    sandboxPath: interfaces[podSide]?.sandbox ?? undefined,
  };
}
