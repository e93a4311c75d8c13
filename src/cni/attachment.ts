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
  /** Its time was ahead of the wall clock when it was read. */
  isAhead?: boolean;
}

/** libcni's copy of an ADD's result, written once the whole chain has succeeded. */
export interface CachedAttachment extends Attachment, Workload, ResultSummary {
  /** Those that portmap was given. */
  mappings: PortMapping[];
  askedFor?: PortMapping[];
  /** The conflist that the ADD ran. */
  conflist?: Conflist;
  writtenMs: number;
}

/** A file of host-local's or libcni's, as it was read. */
export interface CniFile {
  path: string;
  text: string;
  writtenMs: number;
}

/** One that is named for an address, whether or not it holds a lease. */
export interface LeaseFile extends CniFile, Pick<Lease, "network" | "dir" | "address"> {}

export interface CacheFile extends Omit<CniFile, "text"> {
  /** Why it is not JSON at all. */
  damage?: "empty" | "corrupt";
  /** Undefined also for the bare result that libcni kept before 0.8. */
  cached?: CachedAttachment;
  /** As far as its content or its name shows it. */
  id?: string;
}
