// Lists kube-proxy's rules in every backend that has any, because rules left by an earlier mode still affect packets.

import { FAMILIES, type Family } from "../cni/address.ts";
import { outputOf, type Programs } from "../host/programs.ts";
import { nftFamilyOf } from "../netfilter/chains.ts";
import { lineReader } from "../netfilter/iptables/listing.ts";
import { openTable } from "../netfilter/iptables/restore.ts";
import { type IptablesMode, iptablesIn } from "../netfilter/iptables/tools.ts";
import { findTables } from "../netfilter/tables.ts";
import { iptablesReader } from "./iptables.ts";
import { nftablesReader } from "./nftables.ts";
import type { ProxyRules } from "./rules.ts";

const NATIVE_TABLE = "kube-proxy";

/** Throws if any table cannot be read. */
export async function readProxyRules(programs: Programs): Promise<ProxyRules[]> {
  const nftTables = FAMILIES.map((family) => ({ family, name: NATIVE_TABLE }));
  const found = findTables({ entryChain: "KUBE-SERVICES", nftTables });
  const tables = [];
  for (const family of FAMILIES) {
    if (found.nft.some((table) => table.family === family)) tables.push(await readNftables(programs, family));
    for (const { mode } of found.nat.filter((table) => table.family === family))
      tables.push(await readIptables(programs, mode, family));
  }
  return tables.filter((table) => table !== undefined);
}

async function readNftables(programs: Programs, family: Family) {
  const reader = nftablesReader(family);
  const lines = lineReader(reader.take);
  await outputOf(programs, "nft", ["list", "table", nftFamilyOf(family), NATIVE_TABLE], { onOutput: lines.read });
  lines.end();
  return reader.end();
}

async function readIptables(programs: Programs, mode: IptablesMode, family: Family) {
  const iptables = await iptablesIn(programs, mode);
  if (!iptables) throw new Error(`${mode} has a nat table, and is not installed`);
  const reader = iptablesReader(mode, family);
  const { isIncompatible } = await openTable(programs, iptables, family, "nat").printAll(reader.take);
  if (isIncompatible) throw new Error("iptables cannot show the nat table");
  return reader.end();
}
