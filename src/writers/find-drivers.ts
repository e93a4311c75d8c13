// Finds the tables of a writer that is no plugin. The kernel is asked first, so a node without that writer pays little.

import { existsSync } from "node:fs";
import { FAMILIES, type Family } from "../cni/address.ts";
import type { Programs } from "../host/programs.ts";
import { openTable } from "../netfilter/iptables/restore.ts";
import { hasLegacyNat, type Iptables, type IptablesMode, iptablesIn } from "../netfilter/iptables/tools.ts";
import { chainsAmong, hasTable, ifNftablesAnswers, type TableName } from "../netfilter/nf-tables.ts";
import type { WriterName } from "../store/record.ts";
import type { DriverSearch } from "./port-writer.ts";
import type { Driver, Drivers } from "./rules.ts";

/** What shows that a writer is in use on a node. */
interface Traces {
  entryChain: string;
  nftTables: TableName[];
  /** There on any node on which it has run since the boot. */
  runDir: string;
}

interface DriverModule {
  iptablesDriver(programs: Programs, iptables: Iptables, family: Family): Driver;
  nftablesDriver(programs: Programs, program: string): Driver;
}

/** The kernel copies a legacy table out whole, so only a thorough search looks there for a writer that has not run. */
export async function findDriversBy(
  name: WriterName,
  { entryChain: chain, nftTables: tables, runDir }: Traces,
  load: () => Promise<DriverModule>,
  programs: Programs,
  { isThorough }: DriverSearch,
): Promise<Drivers> {
  const found: Drivers = { drivers: [], unreachable: [] };
  async function hasChain(mode: IptablesMode, family: Family) {
    if (mode === "iptables-nft") return ifNftablesAnswers(() => chainsAmong({ family, name: "nat" }, [chain]).length);
    if (!hasLegacyNat(family) || (!isThorough && !existsSync(runDir))) return false;
    // By a child, whose copy is freed when it ends. Without that program, portmap's drivers say that the table is out of reach.
    const legacy = await iptablesIn(programs, mode);
    return legacy && (await openTable(programs, legacy, family, "nat").list([chain])).has(chain);
  }

  for (const mode of ["iptables-nft", "iptables-legacy"] as const) {
    for (const family of FAMILIES) {
      if (!(await hasChain(mode, family))) continue;
      const iptables = await iptablesIn(programs, mode);
      if (iptables) found.drivers.push((await load()).iptablesDriver(programs, iptables, family));
      else found.unreachable.push(`${name} has rules in ${mode}, which is not installed`);
    }
  }
  if (!ifNftablesAnswers(() => tables.some(hasTable))) return found;
  const nft = programs.find("nft");
  if (nft) found.drivers.push((await load()).nftablesDriver(programs, nft));
  else found.unreachable.push(`${name}'s nftables table exists, but nft is not installed`);
  return found;
}
