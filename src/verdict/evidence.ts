// The plain data that a verdict is made from.

import type { Pod } from "../cni/args.ts";
import type { CachedAttachment } from "../cni/cache.ts";
import type { RuleGroup } from "../firewall/rules.ts";
import type { Attempt } from "../host/attempt.ts";
import type { Vantage } from "../host/clock.ts";
import type { Link } from "../netns/links.ts";
import type { View } from "../netns/view.ts";
import type { RuntimeAnswer } from "../runtimes/sandbox.ts";
import type { AttachmentRecord, Lease } from "../store/formats.ts";

/** One container on one network, with all that the node keeps for it. */
export interface Owner {
  /** Undefined for a chain that nothing ties to a container. */
  id?: string;
  network?: string;
  pod?: Pod;
  groups: RuleGroup[];
  leases: Lease[];
  records: AttachmentRecord[];
  /** Every address that its rules, records or leases name. */
  addresses: string[];
  /** The most that a removal would take from it. */
  stake: "rules" | "lease" | "nothing";
  /** Why no sweep may remove anything of it, whatever the witnesses say. */
  obstacle?: string;
  /** Why it may have addresses that we do not know of. */
  halfRead?: string;
  /** Kept by `ledger undo`. */
  held: boolean;
}

/** The CNI call that this process is serving. */
export interface CurrentCall {
  verb: "ADD" | "DEL" | "CHECK";
  id: string;
  ifname: string;
  network: string;
  addresses: string[];
  /** The record as this call leaves it, even if the disk did not take it. */
  record?: AttachmentRecord;
}

export interface Evidence {
  now: Vantage;
  graceSeconds: number;
  call?: CurrentCall;
  records: AttachmentRecord[];
  leases: Lease[];
  cache: CachedAttachment[];
  /** Why records, leases or cached results may be missing. */
  unreadPapers?: string;
  links: Attempt<Link[]>;
  view: View;
  /** The records without a link whose path still leads to the very namespace that was recorded. */
  verified?: Set<AttachmentRecord>;
  /** Empty until the runtimes are asked. */
  runtimes: RuntimeAnswer[];
}

export interface Testimony {
  witness: "call" | "record" | "process" | "address" | "runtime";
  says: "alive" | "dead" | "unknown";
  reason: string;
  /** A death that is inferred from not finding something, on which the runtimes are asked first. */
  fromScan?: boolean;
}
