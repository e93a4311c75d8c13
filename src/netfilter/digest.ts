// Detects changes to selected chains, without running a program. The nf_tables generation alone is not enough, because
// kube-proxy changes it every few seconds.

import { FAMILIES } from "../cni/address.ts";
import { createHash } from "../host/bun.ts";
import type { Deadline } from "../host/clock.ts";
import type { ChainTest } from "./chains.ts";
import { awaitCpuToCopy, readLegacyRuleBytes } from "./iptables/legacy-table.ts";
import { legacyTables } from "./iptables/tools.ts";
import { ifNftablesAnswers, readNftGeneration, readRuleBytes } from "./nf-tables.ts";

/**
 * Returns a function that computes the current digests of the watched chains and of all base chains. In the nf_tables
 * chains for which `countsRewrites` holds, a rule that was deleted and written again counts as a change too.
 */
export function digestOfChains(
  isWatched: ChainTest,
  countsRewrites: ChainTest,
): (deadline: Deadline) => Promise<string[]> {
  let nftables: { generation?: number; digest: string } | undefined;
  return async (deadline) => {
    const generation = ifNftablesAnswers(readNftGeneration);
    if (!nftables || nftables.generation !== generation)
      nftables = {
        generation,
        digest: digestOf(ifNftablesAnswers(() => readRuleBytes(isWatched, countsRewrites)) ?? []),
      };
    const digests = [nftables.digest];
    for (const family of FAMILIES) {
      for (const table of legacyTables(family).filter(Boolean)) {
        await awaitCpuToCopy(family, table, deadline);
        digests.push(digestOf(readLegacyRuleBytes(family, table, isWatched)));
      }
    }
    return digests;
  };
}

const digestOf = (parts: Buffer[]) =>
  parts.reduce((hash, part) => hash.update(part), createHash("sha256")).digest("hex");
