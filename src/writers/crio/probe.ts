// What a plugin call must know of CRI-O's rules, asked of the kernel, since no call is told of them. They are searched as
// bytes and not parsed, so the answer only says whether a sweep should look.

import { existsSync } from "node:fs";
import { bytesOf, FAMILIES, type Family, familyOf } from "../../cni/address.ts";
import { distinct, memoized } from "../../host/collections.ts";
import { readLegacyNat } from "../../netfilter/iptables/legacy-table.ts";
import { hasTable, ifNftablesAnswers, readRawElements, withRawRules } from "../../netfilter/nf-tables.ts";
import type { LeadsTo } from "../port-writer.ts";
import { DNAT_ENTRY, RUN_DIR, SETS, TABLES } from "./names.ts";

export const probeMappings = (): LeadsTo[] =>
  FAMILIES.flatMap((family) =>
    [...inNftables(family), ...inLegacy(family)].map(
      (holds): LeadsTo =>
        (address) =>
          familyOf(address) === family && holds(address),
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
  // The kernel copies a legacy table out whole, which only a node with CRI-O should pay for.
  const table = existsSync(RUN_DIR) ? readLegacyNat(family) : undefined;
  const chainsWith = memoized((address: string) => table?.chainsWith(bytesOf(address)) ?? []);
  return distinct(table?.chainsWith(Buffer.from("DNAT\0")) ?? [])
    .filter((chain) => chain.startsWith("KUBE-HP-"))
    .map((chain) => (address) => chainsWith(address).includes(chain));
}
