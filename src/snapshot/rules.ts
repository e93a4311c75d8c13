// Finds faults of a nat table that iptables' own listing does not show.

import * as z from "zod/mini";
import { FAMILIES, type Family, familySchema } from "../cni/address.ts";
import { MASQ_CHAIN } from "../cni/rule-names.ts";
import { type Infer, texts } from "../host/schema.ts";
import { nftFamilyOf } from "../netfilter/chains.ts";
import { findBaseChains } from "../netfilter/list-chains.ts";
import { existingChains, readRulesWithOtherExpressions, withRawRules } from "../netfilter/nf-tables.ts";
import type { Survey } from "../verdict/survey.ts";
import { WRITERS } from "../writers/writers.ts";

/** The expressions that iptables-nft uses. It writes NAT as a `target`, while nft writes `nat`, `masq` or `redir`. */
const IPTABLES_EXPRESSIONS = "match target payload meta bitwise cmp range counter immediate limit log".split(" ");

/** The native nftables rules and chains that keep iptables from listing a nat table. */
export const nativeRulesSchema = () =>
  z.object({
    family: familySchema(),
    /** Some port writer has its chain in this table. */
    hasPortRules: z.boolean(),
    rules: z.array(z.object({ chain: z.string(), handle: z.int() })),
    /** Base chains that iptables does not know. */
    chains: texts(),
  });

export type NativeRules = Infer<typeof nativeRulesSchema>;

/**
 * Reads each nat table that iptables called incompatible or failed to list. iptables 1.8.7 crashes on a native chain.
 */
export function readNativeRules({ facts }: Survey): NativeRules[] {
  const { tables, failures } = facts.evidence.rules;
  return FAMILIES.flatMap((family) => {
    const isIncompatible = tables.some((table) => table.family === family && table.isIncompatible);
    const hasFailed = failures.some((failure) => failure.family === family && failure.backend === "iptables-nft");
    const found = isIncompatible || hasFailed ? nativeRulesIn(family) : undefined;
    return found && (isIncompatible || found.rules.length + found.chains.length > 0) ? found : [];
  });
}

/**
 * Finds the rules of portmap's masquerade chain that have lost their match on the mark. iptables 1.8.7 prints a newer
 * version's rule without that match, and restoring such output really removes it. Only the kernel's copy of the rule
 * shows whether the match is still there.
 */
export function findBareMasquerades({ facts }: Survey) {
  return facts.evidence.rules.tables.flatMap(({ backend, family, shared }) =>
    (shared[MASQ_CHAIN] ?? []).flatMap((line, index) => {
      if (line !== `-A ${MASQ_CHAIN} -j MASQUERADE`) return [];
      const raw =
        backend === "iptables-nft"
          ? withRawRules({ family, name: "nat" }, (rulesIn) => rulesIn(MASQ_CHAIN)[index])
          : undefined;
      return raw?.includes("meta\0") ? [] : { backend, family, position: index + 1 };
    }),
  );
}

function nativeRulesIn(family: Family): NativeRules {
  const table = { family, name: "nat" };
  const chains = findBaseChains()
    .filter((chain) => chain.backend === "nftables" && chain.table === "nat" && chain.family === nftFamilyOf(family))
    .map(({ name }) => name);
  const rules = readRulesWithOtherExpressions(table, IPTABLES_EXPRESSIONS).filter(
    ({ chain }) => !chains.includes(chain),
  );
  const entryChains = WRITERS.map(({ entryChain }) => entryChain);
  const hasPortRules = existingChains(table, entryChains).length > 0;
  // From 1.8.9, iptables ignores a base chain that it does not know. So report chains only if no rule is the cause.
  return { family, hasPortRules, rules, chains: rules.length > 0 ? [] : chains };
}
