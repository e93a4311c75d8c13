// What other CNI programs keep on disk about an attachment. Both outlive a lost DEL and a reboot, so neither proves life.

import type { Workload } from "./args.ts";
import type { Conflist } from "./conflist.ts";
import type { PortMapping } from "./ports.ts";
import type { ResultSummary } from "./result.ts";

/** One interface of one container on one network. */
export interface Attachment {
  id: string;
  ifname: string;
  network: string;
}

/** host-local's reservation of one address. */
export interface Lease {
  network: string;
  address: string;
  id: string;
  /** Absent before host-local 0.8. */
  ifname?: string;
  /** host-local's `dataDir`, if it is not the one of our `leaseDir` setting. */
  dir?: string;
}

export interface DatedLease extends Lease {
  writtenMs: number;
}

/** libcni's copy of an ADD's result, written once the whole chain has succeeded. */
export interface CachedAttachment extends Attachment, Workload, ResultSummary {
  mappings: PortMapping[];
  /** The conflist that the ADD ran. */
  conflist?: Conflist;
  writtenMs: number;
}
