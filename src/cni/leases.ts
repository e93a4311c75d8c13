// host-local's reservations: LEASE_DIR/NETWORK/ADDRESS holds the ID and, since 0.8, the interface.

import { statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { tolerate } from "../host/attempt.ts";
import { ABSENT, filesIn, namesIn, readIfPresent, removeIfPresent } from "../host/files.ts";
import { withFlock } from "../host/flock.ts";
import type { Programs } from "../host/programs.ts";
import type { Lease } from "../store/formats.ts";
import { canonicalAddress } from "./address.ts";
import { isName } from "./schema.ts";

export interface FoundLease extends Lease {
  /** By the wall clock, which is all that a file has. It only ever delays a release. */
  ageSeconds: number;
}

export function readLeases(leaseDir: string): FoundLease[] {
  return namesIn(leaseDir)
    .filter(isName)
    .flatMap((network) =>
      filesIn(join(leaseDir, network))
        .filter((address) => canonicalAddress(address) === address)
        .flatMap((address) => readLease(leaseDir, network, address) ?? []),
    );
}

function readLease(leaseDir: string, network: string, address: string): FoundLease | undefined {
  const path = join(leaseDir, network, address);
  const [id = "", ifname] = (readIfPresent(path) ?? "").trim().split(/\r?\n/);
  const written = tolerate(ABSENT, () => statSync(path).mtimeMs);
  // An empty file is one that host-local is writing this instant.
  if (!isName(id) || written === undefined) return undefined;
  return { network, address, id, ifname, ageSeconds: (Date.now() - written) / 1000 };
}

export function releaseLeases(programs: Programs, leaseDir: string, leases: Lease[]): Promise<void> {
  return underHostLocalLock(programs, leaseDir, leases, ({ network, address, id }) => {
    if (readLease(leaseDir, network, address)?.id === id) removeIfPresent(join(leaseDir, network, address));
  });
}

/** Returns whether any was absent. Fails for an address that has gone to another container. */
export async function restoreLeases(programs: Programs, leaseDir: string, leases: Lease[]): Promise<boolean> {
  let restored = false;
  await underHostLocalLock(programs, leaseDir, leases, ({ network, address, id, ifname }) => {
    const holder = readLease(leaseDir, network, address)?.id;
    if (holder === id) return;
    if (holder) throw new Error(`${address} is now leased to ${holder}`);
    writeFileSync(join(leaseDir, network, address), ifname ? `${id}\r\n${ifname}` : id, { flag: "wx", mode: 0o600 });
    restored = true;
  });
  return restored;
}

async function underHostLocalLock(
  programs: Programs,
  leaseDir: string,
  leases: Lease[],
  change: (lease: Lease) => void,
) {
  for (const [network, inNetwork] of Map.groupBy(leases, (lease) => lease.network)) {
    await withFlock(programs, join(leaseDir, network, "lock"), () => inNetwork.forEach(change));
  }
}
