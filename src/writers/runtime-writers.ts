// Finds the tables of the writers that no CNI call tells of. The kernel is asked first, so a node without them pays little.

import { existsSync } from "node:fs";
import { FAMILIES, type Family } from "../cni/address.ts";
import type { Programs } from "../host/programs.ts";
import { openTable } from "../netfilter/iptables/restore.ts";
import { hasLegacyNat, type Iptables, type IptablesMode, iptablesIn } from "../netfilter/iptables/tools.ts";
import { chainsAmong, hasTable, ifNftablesAnswers, type TableName } from "../netfilter/nf-tables.ts";
import type { RuntimeWriter } from "../store/record.ts";
import * as crio from "./crio/names.ts";
import * as netavark from "./netavark/names.ts";
import type { Drivers } from "./portmap/drivers.ts";
import type { Driver } from "./rules.ts";

interface Writer {
  /** Its tables in nftables, and its first chain in iptables. */
  tables: TableName[];
  chain: string;
  /** There on any node on which it has run since the boot. */
  runDir: string;
  load(): Promise<{
    iptablesDriver(programs: Programs, iptables: Iptables, family: Family): Driver;
    nftablesDriver(programs: Programs, program: string): Driver;
  }>;
}

const WRITERS: Record<RuntimeWriter, Writer> = {
  netavark: {
    tables: [netavark.TABLE],
    chain: netavark.DNAT_ENTRY,
    runDir: netavark.RUN_DIR,
    load: () => import("./netavark/drivers.ts"),
  },
  "CRI-O": {
    tables: Object.values(crio.TABLES),
    chain: crio.DNAT_ENTRY,
    runDir: crio.RUN_DIR,
    load: () => import("./crio/drivers.ts"),
  },
};

/** The kernel copies a legacy table out whole. So unless it `isThorough`, it looks there only if the writer has left a trace. */
export async function findRuntimeDrivers(
  programs: Programs,
  name: RuntimeWriter,
  isThorough: boolean,
): Promise<Drivers> {
  const { tables, chain, runDir, load } = WRITERS[name];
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
