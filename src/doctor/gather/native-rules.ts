import { FAMILIES, type Family } from "../../cni/address.ts";
import { nftFamilyOf } from "../../netfilter/chains.ts";
import { findBaseChains } from "../../netfilter/list-chains.ts";
import { chainsAmong, readRulesBeyond } from "../../netfilter/nf-tables.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { WRITERS } from "../../writers/writers.ts";
import type { NativeRules } from "../snapshot.ts";

/** All that iptables-nft makes its rules of. It writes NAT as a `target`, where nft writes `nat`, `masq` or `redir`. */
const IPTABLES_EXPRESSIONS = "match target payload meta bitwise cmp range counter immediate limit log".split(" ");

/** For each nat table that iptables has called incompatible, or on whose native chain it has crashed, as 1.8.7 does. */
export function readNativeRules({ facts }: Survey): NativeRules[] {
  const { tables, failures } = facts.evidence.rules;
  return FAMILIES.flatMap((family) => {
    const isIncompatible = tables.some((table) => table.family === family && table.isIncompatible);
    const hasFailed = failures.some((failure) => failure.family === family && failure.backend === "iptables-nft");
    const found = isIncompatible || hasFailed ? nativeRulesIn(family) : undefined;
    return found && (isIncompatible || found.rules.length + found.chains.length > 0) ? found : [];
  });
}

function nativeRulesIn(family: Family): NativeRules {
  const table = { family, name: "nat" };
  const chains = findBaseChains()
    .filter((chain) => chain.backend === "nftables" && chain.table === "nat" && chain.family === nftFamilyOf(family))
    .map(({ name }) => name);
  const rules = readRulesBeyond(table, IPTABLES_EXPRESSIONS).filter(({ chain }) => !chains.includes(chain));
  const entryChains = WRITERS.map(({ entryChain }) => entryChain);
  const hasPortRules = chainsAmong(table, entryChains).length > 0;
  // From 1.8.9, iptables ignores a base chain that it does not know. So one is named only if no rule is the cause.
  return { family, hasPortRules, rules, chains: rules.length > 0 ? [] : chains };
}
