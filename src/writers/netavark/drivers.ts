import { FAMILIES, type Family } from "../../cni/address.ts";
import type { Programs } from "../../host/programs.ts";
import { openTable } from "../../netfilter/iptables/restore.ts";
import type { Iptables } from "../../netfilter/iptables/tools.ts";
import type { TableName } from "../../netfilter/nf-tables.ts";
import { listNftTableIfThere, type NftItems } from "../../netfilter/nft.ts";
import type { Driver } from "../driver.ts";
import { iptablesIdentity, iptablesWrites } from "../iptables-commands.ts";
import { nftWrites } from "../nft-commands.ts";
import type { PlacedRule, Table } from "../rules.ts";
import * as inIptables from "./iptables.ts";
import { TABLE } from "./names.ts";
import * as inNftables from "./nftables.ts";
import { type Jump, leadsTo } from "./table.ts";

export const parseIptables = inIptables.parseTable;

export const parseNftables = (_: TableName, items: NftItems): Table[] => inNftables.parseTables(items);

export function iptablesDriver(programs: Programs, iptables: Iptables, family: Family): Driver {
  const nat = openTable(programs, iptables, family, "nat");
  return guardingJumps(inIptables.jumpIn, {
    ...iptablesIdentity("netavark", iptables, family),
    async read() {
      // Lists the whole table, because a chain that has lost its last jump may still hold a live container's rules.
      const { listing, isIncompatible } = await nat.save();
      if (isIncompatible) throw new Error("iptables cannot show the nat table, because it has a native nftables rule");
      const table = parseIptables(iptables.mode, family, listing);
      return table ? [table] : [];
    },
    ...iptablesWrites(inIptables.GRAMMAR, nat),
  });
}

export const nftablesDriver = (programs: Programs, program: string): Driver =>
  guardingJumps(inNftables.jumpIn, {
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

/**
 * Wraps a driver so that it reverts the removal of a jump that a new container needs. A container that starts during a
 * sweep may rely on an existing jump that the sweep then removes. netavark writes its DNAT rule no later than it checks
 * for the jump, so a listing after the removal shows that rule without a jump.
 */
const guardingJumps = (jumpIn: (rule: PlacedRule) => Jump | undefined, driver: Driver): Driver => ({
  ...driver,
  async remove(sets) {
    await driver.remove(sets);
    const jumps = sets.flatMap(({ rules }) => rules.flatMap((rule) => jumpIn(rule) ?? []));
    if (jumps.length === 0) return;
    const rules = (await driver.read({ depth: "table" })).flatMap(({ groups }) =>
      groups.flatMap((group) => group.rules),
    );
    if (!rules.some((rule) => rule.isCutOff && jumps.some((jump) => leadsTo(jump, rule.chain, rule.forward)))) return;
    await driver.putBack(sets);
    throw new Error("a container that has just started needs one of these jumps");
  },
});
