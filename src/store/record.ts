// The ledger's contents, as the rest of the program sees them. formats.ts has the schemas that they are stored under.

import { withoutPrefix } from "../cni/address.ts";
import type { Pod, Workload } from "../cni/args.ts";
import type { Attachment } from "../cni/attachment.ts";
import type { Forward, PortMapping } from "../cni/ports.ts";
import type { Moment } from "../host/boot-stamp.ts";
import { shortHash } from "../host/hash.ts";

export const BACKENDS = ["iptables-nft", "iptables-legacy", "nftables"] as const;
export type Backend = (typeof BACKENDS)[number];

/** The process that calls CNI plugins or serves a runtime's socket. */
export interface Daemon {
  pid: number;
  /** A hash of its PID namespace and its command line, which stay the same when it restarts. */
  command: string;
}

/** What we knew of one attachment when its ADD reached us. */
export interface AttachmentRecord extends Attachment, Workload, Moment {
  /** In CIDR form. */
  addresses: string[];
  /** Addresses that earlier ADDs gave this interface. */
  replaced: string[];
  ports: PortMapping[];
  /** `birth` and `cookie` tell this namespace from a later one with the same path and inode. */
  netns: { path?: string; inode?: number; birth?: string; cookie?: string };
  link?: { name: string; index?: number };
  pidNamespace?: string;
  /** The process that ran the ADD, if it is in that PID namespace. */
  caller?: Daemon;
  origin: "add" | "check" | "adoption";
  mode?: "enforce" | "report";
  cniPath?: string;
  /** What portmap had written when we were called. */
  firewall?: { backend: Backend; program: string; forwards: Forward[] };
  /** The pod asked for ports, and portmap was seen to have written nothing. */
  unmapped?: boolean;
  /** `byPortmap`: the DEL had the mappings, so portmap was about to remove the rules itself. */
  deleted?: { time: string; boot: string; uptime: number; byPortmap?: boolean };
}

export type RecordFile = { path: string } & (
  | { state: "good"; text: string; record: AttachmentRecord }
  | { state: "corrupt"; text: string; why: string }
  /** Of a newer format, or unreadable: it may speak for a live pod, so its owner is left alone. */
  | { state: "sealed"; why: string }
);

/** A runtime has listed this container. */
export interface Sighting {
  id: string;
  socket: string;
  /** When it was asked, and by when it had answered. Earlier releases did not note the second. */
  uptime: number;
  answeredBy?: number;
}

export interface LedgerState {
  files: RecordFile[];
  /** By ID key, the containers that `ledger undo` holds. */
  holds: string[];
  /** By ID key, those whose rules `ledger gc --force` removed. */
  forced: string[];
  sightings: Sighting[];
}

/** A container that the journal remembers. */
export interface PastAttachment {
  id: string;
  network: string;
  pod?: Pod;
  time: string;
}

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

/** It has had a DEL that the port plugin was about to serve itself. */
export const leavesRulesToPlugin = ({ deleted }: AttachmentRecord): boolean => deleted?.byPortmap === true;
