// Finds the tables that hold a program's rules. It asks the kernel directly, so that neither iptables nor nft runs on a
// node without those rules.

import { FAMILIES, type Family } from "../cni/address.ts";
import { hasLegacyNat, type IptablesMode } from "./iptables/tools.ts";
import { existingChains, hasTable, ifNftablesAnswers, type TableName } from "./nf-tables.ts";

export const IPTABLES_MODES = ["iptables-nft", "iptables-legacy"] as const;

/** Where one program writes its rules. */
export interface RuleLocations {
  /** In iptables, the nat chain that all packets for the program's rules pass through. */
  entryChain: string;
  nftTables: TableName[];
}

interface FoundTables {
  /** A legacy nat table counts if it is loaded, because only a copy of the whole table shows its chains. */
  nat: { mode: IptablesMode; family: Family }[];
  nft: TableName[];
}

export function findTables({ entryChain, nftTables }: RuleLocations): FoundTables {
  const hasChain = (mode: IptablesMode, family: Family) =>
    mode === "iptables-legacy"
      ? hasLegacyNat(family)
      : ifNftablesAnswers(() => existingChains({ family, name: "nat" }, [entryChain]).length > 0);
  return {
    nat: IPTABLES_MODES.flatMap((mode) =>
      FAMILIES.flatMap((family) => (hasChain(mode, family) ? { mode, family } : [])),
    ),
    nft: ifNftablesAnswers(() => nftTables.filter(hasTable)) ?? [],
  };
}
