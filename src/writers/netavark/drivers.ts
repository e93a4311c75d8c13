import { FAMILIES, type Family } from "../../cni/address.ts";
import type { Programs } from "../../host/programs.ts";
import { openTable } from "../../netfilter/iptables/restore.ts";
import type { Iptables } from "../../netfilter/iptables/tools.ts";
import { listNftTableIfThere } from "../../netfilter/nft.ts";
import { iptablesWrites } from "../iptables-commands.ts";
import { nftWrites } from "../nft-commands.ts";
import type { Driver } from "../rules.ts";
import * as inIptables from "./iptables.ts";
import { TABLE } from "./names.ts";
import * as inNftables from "./nftables.ts";

export function iptablesDriver(programs: Programs, iptables: Iptables, family: Family): Driver {
  const nat = openTable(programs, iptables, family, "nat");
  return {
    writer: "netavark",
    backend: iptables.mode,
    families: [family],
    program: iptables.program,
    async read() {
      // The whole table, since a chain whose last jump is lost still has a live container's rules.
      const { listing, isIncompatible } = await nat.save();
      if (isIncompatible) throw new Error("iptables cannot show the nat table, for a native rule in it");
      return [inIptables.parseTable(iptables.mode, family, listing) ?? []].flat();
    },
    ...iptablesWrites(inIptables.GRAMMAR, nat),
  };
}

export const nftablesDriver = (programs: Programs, program: string): Driver => ({
  writer: "netavark",
  backend: "nftables",
  families: FAMILIES,
  program,
  async read() {
    const items = await listNftTableIfThere(programs, TABLE);
    return items ? inNftables.parseTables(items) : [];
  },
  ...nftWrites(programs, inNftables.GRAMMAR),
});
