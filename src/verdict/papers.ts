import type { CachedAttachment } from "../cni/cache.ts";
import type { FoundLease } from "../cni/leases.ts";
import { isFromElsewhere, type Vantage } from "../host/clock.ts";
import type { AttachmentRecord } from "../store/formats.ts";
import { goodRecords, idKeyOfFile } from "../store/records.ts";
import type { Identity, LedgerState } from "../sweep/node.ts";
import type { CurrentCall } from "./evidence.ts";

/** Everything on disk that names a container. */
export interface Papers {
  records: AttachmentRecord[];
  leases: FoundLease[];
  cache: CachedAttachment[];
  recalled: Identity[];
  /** IDs that were recorded in another network namespace. */
  elsewhere: Set<string>;
  /** By ID key: why its record is closed to us. */
  sealed: Map<string, string>;
  holds: Set<string>;
}

/** The ledger's share of them, with the current call's record in place of the stored one. */
export function papersOf({ files, holds }: LedgerState, now: Vantage, call?: CurrentCall): Papers {
  const own = call?.record;
  const stored = goodRecords(files).filter(({ id, ifname }) => id !== own?.id || ifname !== own.ifname);
  const sealed = files.filter((file) => file.state === "sealed");
  return {
    records: [...stored.filter((record) => !isFromElsewhere(record, now)), ...(own ? [own] : [])],
    leases: [],
    cache: [],
    recalled: [],
    elsewhere: new Set(stored.filter((record) => isFromElsewhere(record, now)).map(({ id }) => id)),
    sealed: new Map(sealed.map(({ path, why }) => [idKeyOfFile(path), why])),
    holds: new Set(holds),
  };
}
