import { FAMILIES, type Family } from "../../cni/address.ts";
import { distinct } from "../../host/collections.ts";
import type { Programs } from "../../host/programs.ts";
import { openTable } from "../../netfilter/iptables/restore.ts";
import type { Iptables } from "../../netfilter/iptables/tools.ts";
import { listNftTableIfThere } from "../../netfilter/nft.ts";
import { iptablesWrites } from "../iptables-commands.ts";
import { nftWrites } from "../nft-commands.ts";
import type { Parsers } from "../port-writer.ts";
import type { Driver } from "../rules.ts";
import * as inIptables from "./iptables.ts";
import { DNAT_ENTRY, TABLE } from "./names.ts";
import * as inNftables from "./nftables.ts";
import type { Jump } from "./table.ts";
import { leadsTo } from "./table.ts";

export const parseIptables = inIptables.parseTable;

export const parseNftables: Parsers["parseNftables"] = (itemsIn) => {
  const items = itemsIn(TABLE);
  return items ? inNftables.parseTables(items) : [];
};

export function iptablesDriver(programs: Programs, iptables: Iptables, family: Family): Driver {
  const nat = openTable(programs, iptables, family, "nat");
  const writes = iptablesWrites(inIptables.GRAMMAR, nat);

  /** Whether a DNAT rule behind one of these removed jumps has no jump left. */
  async function hasCutOff(jumps: Jump[]): Promise<boolean> {
    const listing = await nat.list([DNAT_ENTRY, ...distinct(jumps.map(({ to }) => to))]);
    const rules = parseIptables(iptables.mode, family, listing)?.groups.flatMap((group) => group.rules) ?? [];
    return rules.some((rule) => rule.isCutOff && jumps.some((jump) => leadsTo(jump, rule.chain, rule.forward)));
  }

  return {
    writer: "netavark",
    backend: iptables.mode,
    families: [family],
    program: iptables.program,
    async read() {
      // The whole table, since a chain whose last jump is lost still has a live container's rules.
      const { listing, isIncompatible } = await nat.save();
      if (isIncompatible) throw new Error("iptables cannot show the nat table, for a native rule in it");
      return [parseIptables(iptables.mode, family, listing) ?? []].flat();
    },
    ...writes,
    async remove(sets) {
      await writes.remove(sets);
      // A container that starts again writes its DNAT rule, and then no jump if it finds its old one. So if it has
      // relied on a jump that we took, its DNAT rule is in this listing.
      const jumps = sets.flatMap(({ rules }) => rules.flatMap((rule) => inIptables.jumpIn(rule) ?? []));
      if (jumps.length === 0 || !(await hasCutOff(jumps))) return;
      await writes.putBack(sets);
      throw new Error("a container that has just started needs one of these jumps");
    },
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
