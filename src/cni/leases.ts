// host-local's reservations: LEASE_DIR/NETWORK/ADDRESS holds the ID and, since 0.8, the interface.

import { realpathSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Deadline } from "../host/clock.ts";
import { tolerate } from "../host/failure.ts";
import { ABSENT, filesIn, namesIn, readDated, removeIfPresent } from "../host/files.ts";
import { withFlock } from "../host/flock.ts";
import { canonicalAddress } from "./address.ts";
import type { DatedLease, Lease, LeaseFile } from "./attachment.ts";
import type { Conflist } from "./conflist.ts";
import { leaseDirOf } from "./ipam.ts";
import { isName } from "./names.ts";

/** The lease files of every network in `leaseDir`, and of each conflist that names a directory of its own. */
export function readLeaseFiles(leaseDir: string, conflists: Conflist[]): LeaseFile[] {
  const places = [
    ...namesIn(leaseDir)
      .filter(isName)
      .map((network) => ({ network, dir: undefined })),
    ...conflists.map((conflist) => ({ network: conflist.name, dir: leaseDirOf(conflist) })),
  ];
  // Group by real path so that no lease counts twice: /var/run is a link to /run.
  const byDirectory = Map.groupBy(places, (place) =>
    tolerate(ABSENT, () => realpathSync(directoryOf(leaseDir, place))),
  );
  return [...byDirectory].flatMap(([directory, [place]]) =>
    directory && place
      ? filesIn(directory)
          .filter((address) => canonicalAddress(address) === address)
          .flatMap((address) => readLeaseFile(leaseDir, { ...place, address }) ?? [])
      : [],
  );
}

type LeasePlace = Pick<Lease, "network" | "dir" | "address">;

const directoryOf = (leaseDir: string, { dir = leaseDir, network }: Omit<LeasePlace, "address">) => join(dir, network);
const pathOf = (leaseDir: string, place: LeasePlace) => join(directoryOf(leaseDir, place), place.address);

export const readLeases = (leaseDir: string, conflists: Conflist[]): DatedLease[] =>
  readLeaseFiles(leaseDir, conflists).flatMap((file) => leaseIn(file) ?? []);

function readLeaseFile(leaseDir: string, { network, dir, address }: LeasePlace): LeaseFile | undefined {
  const path = pathOf(leaseDir, { network, dir, address });
  const file = readDated(path);
  return file && { network, dir, address, path, ...file };
}

/** An empty file holds no lease: host-local is writing it at this moment, or a power cut has left it. */
function leaseIn({ network, dir, address, text, writtenMs }: LeaseFile): DatedLease | undefined {
  const [id = "", ifname] = text.trim().split(/\r?\n/);
  const isAhead = writtenMs > Date.now() + 1 || undefined;
  return isName(id) ? { network, address, id, ifname, dir, writtenMs, isAhead } : undefined;
}

function readLease(leaseDir: string, place: LeasePlace): DatedLease | undefined {
  const file = readLeaseFile(leaseDir, place);
  return file && leaseIn(file);
}

/**
 * Releases a lease only if its file is unchanged, because a restarted container may have leased the same address again.
 * Returns the leases that were released.
 */
export async function releaseLeases(deadline: Deadline, leaseDir: string, leases: DatedLease[]): Promise<DatedLease[]> {
  const released: DatedLease[] = [];
  await underHostLocalLock(deadline, leaseDir, leases, (lease) => {
    const present = readLease(leaseDir, lease);
    if (present?.id !== lease.id || present.writtenMs !== lease.writtenMs) return;
    removeIfPresent(pathOf(leaseDir, lease));
    released.push(lease);
  });
  return released;
}

/** Restores the leases that are absent, and returns them. Throws if an address is leased to another container. */
export async function restoreLeases(deadline: Deadline, leaseDir: string, leases: DatedLease[]): Promise<DatedLease[]> {
  const restored: DatedLease[] = [];
  await underHostLocalLock(deadline, leaseDir, leases, (lease) => {
    const { address, id, ifname } = lease;
    const holder = readLease(leaseDir, lease)?.id;
    if (holder === id) return;
    if (holder) throw new Error(`${address} is now leased to ${holder}`);
    writeFileSync(pathOf(leaseDir, lease), ifname ? `${id}\r\n${ifname}` : id, { flag: "wx", mode: 0o600 });
    restored.push(lease);
  });
  return restored;
}

async function underHostLocalLock(
  deadline: Deadline,
  leaseDir: string,
  leases: DatedLease[],
  change: (lease: DatedLease) => void,
) {
  for (const [directory, inNetwork] of Map.groupBy(leases, (lease) => directoryOf(leaseDir, lease))) {
    await withFlock(join(directory, "lock"), deadline, () => inNetwork.forEach(change));
  }
}
