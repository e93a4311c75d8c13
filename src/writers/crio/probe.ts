// Reads CRI-O's mappings from the kernel for a plugin call, because CRI-O does not pass them to plugins. The rules are
// searched as bytes and not parsed, so a match only means that a sweep should look.

import { existsSync } from "node:fs";
import { bytesOf, FAMILIES, type Family, familyOf } from "../../cni/address.ts";
import { distinct, memoized } from "../../host/collections.ts";
import { readLegacyNat } from "../../netfilter/iptables/legacy-table.ts";
import { hasTable, ifNftablesAnswers, readRawElements, withRawRules } from "../../netfilter/nf-tables.ts";
import type { LeadsTo } from "../port-writer.ts";
import { DNAT_ENTRY, RUN_DIR, SETS, TABLES } from "./names.ts";

export const probeRuntimeMappings = (): LeadsTo[] =>
  FAMILIES.flatMap((family) =>
    [...inNftables(family), ...inLegacy(family)].map(
      (mayLeadTo): LeadsTo =>
        (address) =>
          familyOf(address) === family && mayLeadTo(address),
    ),
  );

function inNftables(family: Family): LeadsTo[] {
  const read = () => [
    ...(hasTable(TABLES[family]) ? SETS : []).flatMap((set) => readRawElements(TABLES[family], set)),
    ...withRawRules({ family, name: "nat" }, (rulesIn) =>
      rulesIn(DNAT_ENTRY).flatMap((jump) => /KUBE-HP-\w+/.exec(jump.toString("latin1"))?.flatMap(rulesIn) ?? []),
    ),
  ];
  return (ifNftablesAnswers(read) ?? []).map((raw) => (address) => raw.includes(bytesOf(address)));
}

function inLegacy(family: Family): LeadsTo[] {
  // The kernel can only copy a legacy table whole, so only nodes where CRI-O has run pay for that.
  const table = existsSync(RUN_DIR) ? readLegacyNat(family) : undefined;
  const chainsWith = memoized((address: string) => table?.chainsWith(bytesOf(address)) ?? []);
  return distinct(table?.chainsWith(Buffer.from("DNAT\0")) ?? [])
    .filter((chain) => chain.startsWith("KUBE-HP-"))
    .map((chain) => (address) => chainsWith(address).includes(chain));
}
