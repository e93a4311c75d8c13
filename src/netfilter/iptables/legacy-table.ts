// Reads an iptables-legacy table in the kernel's own format: one block of entries, which getsockopt(2) copies out.

import { FAMILIES, type Family } from "../../cni/address.ts";
import type { Deadline } from "../../host/clock.ts";
import { tolerate } from "../../host/failure.ts";
import { withDescriptor } from "../../host/files.ts";
import { int32, libc, SOCK_CLOEXEC } from "../../host/libc.ts";
import { retryUntilConsistent } from "../../host/netlink.ts";
import { awaitCpuFor } from "../../host/scheduling.ts";
import { type ChainTest, nftFamilyOf } from "../chains.ts";
import { hasLegacyNat, legacyTables } from "./tools.ts";

const SOCK_DGRAM = 2;
const SOCKETS = { ipv4: { domain: 2, level: 0 }, ipv6: { domain: 10, level: 41 } };
const IPT_SO_GET_INFO = 64;
const IPT_SO_GET_ENTRIES = 65;
/** Both requests begin with the table's name. ipt_getinfo ends with the block's size, and ipt_get_entries takes it. */
const INFO_BYTES = 84;
const INFO_SIZE_AT = 80;
const ENTRIES_SIZE_AT = 32;
const ENTRIES_AT = 40;
/** A user-defined chain begins with an entry whose target is ERROR. Its name is `NAME_AT` bytes after that word. */
const CHAIN_HEAD = "ERROR\0";
const NAME_AT = 30;
/** Where ipt_entry and ip6t_entry hold the offset of their target. The entry's length follows it. */
const TARGET_OFFSET_AT = { ipv4: 88, ipv6: 140 };

/** The counters and other fields that the kernel maintains, relative to `TARGET_OFFSET_AT`. */
const BOOKKEEPING = { from: 4, to: 24 };

/**
 * The offsets of a target's name and data. The standard target has no name, and its data is a verdict or the offset to
 * jump to.
 */
const TARGET = { nameAt: 2, dataAt: 32 };

/** Copying a table of this size takes a few milliseconds. */
const SMALL_BYTES = 1 << 20;
/** How fast the kernel copies, on a small virtual machine. */
const BYTES_PER_MS = 300_000;

/** Copies the legacy nat table, to be searched for bytes. Undefined if it is not loaded. */
export function readLegacyNat(family: Family) {
  if (!hasLegacyNat(family)) return undefined;
  const block = readBlock(family, "nat");
  function chainAround(offset: number): string {
    const start = block.lastIndexOf(CHAIN_HEAD, offset) + NAME_AT;
    return block.toString("latin1", start, block.indexOf(0, start));
  }
  return {
    has: (text: string) => block.includes(text),
    chainsWith(bytes: Buffer): string[] {
      const chains = [];
      for (let at = block.indexOf(bytes); at !== -1; at = block.indexOf(bytes, at + 1)) chains.push(chainAround(at));
      return chains;
    },
  };
}

/**
 * Waits until we get enough CPU to copy the table quickly. The kernel copies under a mutex that every legacy program
 * needs, with or without the xtables lock. So a reader with little CPU would stall portmap and kube-proxy.
 */
export const awaitCpuToCopy = (family: Family, table: string, deadline: Deadline): Promise<void> =>
  awaitCpuFor(() => (legacyTables(family).includes(table) ? sizeOf(family, table) / BYTES_PER_MS : 0), deadline);

export const hasLargeLegacyTable = (): boolean =>
  FAMILIES.some((family) => legacyTables(family).some((table) => table && sizeOf(family, table) > SMALL_BYTES));

/**
 * The rules of the built-in and the watched chains, without counters. The offset in a jump is replaced by the name of
 * its chain.
 */
export function readLegacyRuleBytes(family: Family, table: string, isWatched: ChainTest): Buffer[] {
  const block = readBlock(family, table).subarray(ENTRIES_AT);
  const targetOffsetAt = TARGET_OFFSET_AT[family];
  const chainAt = new Map<number, string>();
  const rules: Buffer[] = [];
  // The built-in chains come first, and have no ERROR entry.
  for (let at = 0, isWanted = true; at < block.length; ) {
    const entry = block.subarray(at, at + block.readUInt16LE(at + targetOffsetAt + 2));
    const target = entry.readUInt16LE(targetOffsetAt);
    at += entry.length;
    if (entry.toString("latin1", target + TARGET.nameAt, target + TARGET.nameAt + CHAIN_HEAD.length) === CHAIN_HEAD) {
      const name = entry.toString("latin1", target + TARGET.dataAt, entry.indexOf(0, target + TARGET.dataAt));
      chainAt.set(at, name);
      isWanted = isWatched({ family: nftFamilyOf(family), table, name });
    }
    if (isWanted) rules.push(entry.fill(0, targetOffsetAt + BOOKKEEPING.from, targetOffsetAt + BOOKKEEPING.to));
  }
  return rules.flatMap((entry) => {
    const target = entry.readUInt16LE(targetOffsetAt);
    const offset = entry[target + TARGET.nameAt] === 0 ? entry.readInt32LE(target + TARGET.dataAt) : -1;
    return offset < 0 ? entry : [entry.subarray(0, target), Buffer.from(chainAt.get(offset) ?? "")];
  });
}

function readBlock(family: Family, table: string): Buffer {
  let block = Buffer.alloc(0);
  retryUntilConsistent(() => {
    const size = sizeOf(family, table);
    block = Buffer.alloc(ENTRIES_AT + size);
    block.writeUInt32LE(size, ENTRIES_SIZE_AT);
    // The kernel refuses if the size has changed since.
    return tolerate(["EAGAIN"], () => getOption(family, table, IPT_SO_GET_ENTRIES, block)) !== undefined;
  });
  return block;
}

const sizeOf = (family: Family, table: string) =>
  getOption(family, table, IPT_SO_GET_INFO, Buffer.alloc(INFO_BYTES)).readUInt32LE(INFO_SIZE_AT);

/** The kernel writes its answer into `request`. */
function getOption(family: Family, table: string, option: number, request: Buffer): Buffer {
  const { domain, level } = SOCKETS[family];
  request.write(table);
  withDescriptor(libc("socket", domain, SOCK_DGRAM | SOCK_CLOEXEC, 0), (socket) =>
    libc("getsockopt", socket, level, option, request, int32(request.length)),
  );
  return request;
}
