// host-local's reservations: LEASE_DIR/NETWORK/ADDRESS holds the ID and, since 0.8, the interface.

import { writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Deadline } from "../host/clock.ts";
import { filesIn, namesIn, readDated, removeIfPresent } from "../host/files.ts";
import { withFlock } from "../host/flock.ts";
import { canonicalAddress } from "./address.ts";
import type { DatedLease, Lease } from "./attachment.ts";
import { isName } from "./schema.ts";

export function readLeases(leaseDir: string): DatedLease[] {
  return namesIn(leaseDir)
    .filter(isName)
    .flatMap((network) =>
      filesIn(join(leaseDir, network))
        .filter((address) => canonicalAddress(address) === address)
        .flatMap((address) => readLease(leaseDir, network, address) ?? []),
    );
}

function readLease(leaseDir: string, network: string, address: string): DatedLease | undefined {
  const file = readDated(join(leaseDir, network, address));
  const [id = "", ifname] = (file?.text ?? "").trim().split(/\r?\n/);
  // An empty file is one that host-local is writing this instant.
  return file && isName(id) ? { network, address, id, ifname, writtenMs: file.writtenMs } : undefined;
}

/** Only the very files that were judged: an ID that has come back may have leased the same address anew. */
export function releaseLeases(deadline: Deadline, leaseDir: string, leases: DatedLease[]): Promise<void> {
  return underHostLocalLock(deadline, leaseDir, leases, ({ network, address, id, writtenMs }) => {
    const present = readLease(leaseDir, network, address);
    if (present?.id === id && present.writtenMs === writtenMs) removeIfPresent(join(leaseDir, network, address));
  });
}

/** Returns whether any was absent. Fails for an address that has gone to another container. */
export async function restoreLeases(deadline: Deadline, leaseDir: string, leases: Lease[]): Promise<boolean> {
  let restored = false;
  await underHostLocalLock(deadline, leaseDir, leases, ({ network, address, id, ifname }) => {
    const holder = readLease(leaseDir, network, address)?.id;
    if (holder === id) return;
    if (holder) throw new Error(`${address} is now leased to ${holder}`);
    writeFileSync(join(leaseDir, network, address), ifname ? `${id}\r\n${ifname}` : id, { flag: "wx", mode: 0o600 });
    restored = true;
  });
  return restored;
}

async function underHostLocalLock<Each extends Lease>(
  deadline: Deadline,
  leaseDir: string,
  leases: Each[],
  change: (lease: Each) => void,
) {
  for (const [network, inNetwork] of Map.groupBy(leases, (lease) => lease.network)) {
    await withFlock(join(leaseDir, network, "lock"), deadline, () => inNetwork.forEach(change));
  }
}
