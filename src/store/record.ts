// The ledger's contents, as the rest of the program sees them. formats.ts defines how they are stored.

import * as z from "zod/mini";
import { addressSchema, cidrSchema, withoutPrefix } from "../cni/address.ts";
import { attachmentSchema } from "../cni/attachment.ts";
import { podSchema, type Workload, workloadSchema } from "../cni/names.ts";
import { forwardSchema, mappingSchema } from "../cni/ports.ts";
import { MODES } from "../cni/settings.ts";
import { momentSchema } from "../host/boot-stamp.ts";
import { shortHash } from "../host/hash.ts";
import { type Infer, maybeFlag, maybeInt, maybeNumber, maybeText, texts, unsavedText } from "../host/schema.ts";

export const BACKENDS = ["iptables-nft", "iptables-legacy", "nftables"] as const;
export type Backend = (typeof BACKENDS)[number];
export const backendSchema = () => z.enum(BACKENDS);

/** The process that calls CNI plugins or serves a runtime's socket. */
export const daemonSchema = () =>
  z.object({
    pid: z.int(),
    /** A hash of its PID namespace and its command line, which stay the same when it restarts. */
    command: z.string(),
  });
export type Daemon = Infer<typeof daemonSchema>;

/** What was known about one attachment when its ADD reached `ledger`. */
export const recordSchema = () =>
  z.object({
    ...attachmentSchema().shape,
    ...workloadSchema().shape,
    ...momentSchema().shape,
    /** In CIDR form. */
    addresses: z.array(cidrSchema()),
    /** Addresses that earlier ADDs gave this interface. */
    replaced: z.array(addressSchema()),
    ports: z.array(mappingSchema()),
    /** `birth` and `cookie` tell this namespace from a later one with the same path and inode. */
    netns: z.object({ path: maybeText(), inode: maybeInt(), birth: maybeText(), cookie: maybeText() }),
    link: z.optional(z.object({ name: z.string(), index: maybeInt() })),
    pidNamespace: maybeText(),
    /** The process that ran the ADD, if it is in that PID namespace. */
    caller: z.optional(daemonSchema()),
    origin: z.enum(["add", "check", "adoption"]),
    mode: z.optional(z.enum(MODES)),
    cniPath: maybeText(),
    /** The rules that portmap had written when `ledger` was called. */
    firewall: z.optional(
      z.object({ backend: backendSchema(), program: z.string(), forwards: z.array(forwardSchema()) }),
    ),
    /** The pod asked for ports, and portmap was seen to have written nothing. */
    unmapped: maybeFlag(),
    /** `byPortmap`: the DEL had the mappings, so portmap was about to remove the rules itself. */
    deleted: z.optional(z.object({ time: z.string(), boot: z.string(), uptime: z.number(), byPortmap: maybeFlag() })),
  });
export type AttachmentRecord = Infer<typeof recordSchema>;

const recordFileSchema = () =>
  z.discriminatedUnion("state", [
    z.object({ state: z.literal("good"), path: z.string(), text: unsavedText(), record: recordSchema() }),
    z.object({ state: z.literal("corrupt"), path: z.string(), text: unsavedText(), why: z.string() }),
    // The file is unreadable or has a newer format. It may be a live pod's record, so its owner is left alone.
    z.object({ state: z.literal("sealed"), path: z.string(), why: z.string() }),
  ]);
export type RecordFile = Infer<typeof recordFileSchema>;

/** A runtime has listed this container. */
export const runtimeListedSchema = () =>
  z.object({
    id: z.string(),
    socket: z.string(),
    /** When the runtime was asked, and by when it had answered. Earlier releases did not store `answeredBy`. */
    uptime: z.number(),
    answeredBy: maybeNumber(),
  });
export type RuntimeListed = Infer<typeof runtimeListedSchema>;

export const ledgerStateSchema = () =>
  z.object({
    files: z.array(recordFileSchema()),
    /** By ID key, the containers that `ledger undo` holds. */
    holds: texts(),
    /** By ID key, the containers whose rules `ledger gc --force` removed. */
    forced: texts(),
    sightings: z.array(runtimeListedSchema()),
  });
export type LedgerState = Infer<typeof ledgerStateSchema>;

/** A container that appears in the journal. */
export const pastAttachmentSchema = () =>
  z.object({ id: z.string(), network: z.string(), pod: z.optional(podSchema()), time: z.string() });
export type PastAttachment = Infer<typeof pastAttachmentSchema>;

/** Files are named by hashes, so no ID becomes a path and any length fits. */
export const idKey = (id: string): string => shortHash(id, 32);
export const idKeyOfFile = (path: string): string => path.slice(path.lastIndexOf("/") + 1).slice(0, 32);

export const goodRecords = (files: RecordFile[]): AttachmentRecord[] =>
  files.flatMap((file) => (file.state === "good" ? [file.record] : []));

export const addressesOf = (record: AttachmentRecord): string[] => record.addresses.map(withoutPrefix);

/** Docker, podman and Nomad start a container again under its ID. Kubernetes makes a new sandbox. */
export const mayReuseId = ({ criSandbox }: Workload): boolean => !criSandbox;

/** A CRI runtime lists each of its sandboxes, and none of the containers that `ctr` or nerdctl run on it. */
export const mustBeListed = ({ criSandbox }: Workload): boolean => criSandbox;

/** Whether the record has had a DEL for which the port plugin removes the rules itself. */
export const leavesRulesToPortmap = ({ deleted }: AttachmentRecord): boolean => deleted?.byPortmap === true;
