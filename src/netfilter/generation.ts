import { FAMILIES } from "../cni/address.ts";
import { digestOfLegacy, hasLargeLegacyTable } from "./iptables/legacy-table.ts";
import { legacyTables } from "./iptables/tools.ts";
import { ifNftablesAnswers, readNftGeneration } from "./nf-tables.ts";

/** It differs once any rule of any backend has changed. Undefined where that cannot be told cheaply. */
export function readGeneration(): string | undefined {
  if (hasLargeLegacyTable()) return undefined;
  const legacy = FAMILIES.map((family) => legacyTables(family).map((table) => table && digestOfLegacy(family, table)));
  return JSON.stringify([ifNftablesAnswers(readNftGeneration), legacy]);
}
