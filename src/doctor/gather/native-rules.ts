import { nftFamilyOf } from "../../netfilter/chains.ts";
import { findBaseChains } from "../../netfilter/list-chains.ts";
import { chainsAmong, readRulesBeyond } from "../../netfilter/nf-tables.ts";
import type { Survey } from "../../verdict/inquiry.ts";
import { WRITERS } from "../../writers/port-writers.ts";
import type { NativeRules } from "../snapshot.ts";

/** All that iptables-nft makes its rules of. It writes NAT as a `target`, where nft writes `nat`, `masq` or `redir`. */
const IPTABLES_EXPRESSIONS = "match target payload meta bitwise cmp range counter immediate limit log".split(" ");

/** For each nat table that iptables has called incompatible. */
export function readNativeRules({ facts }: Survey): NativeRules[] {
  const entryChains = Object.values(WRITERS).map(({ entryChain }) => entryChain);
  return facts.evidence.rules.tables
    .filter(({ isIncompatible }) => isIncompatible)
    .map(({ family }) => {
      const table = { family, name: "nat" };
      const chains = findBaseChains()
        .filter(
          (chain) => chain.backend === "nftables" && chain.table === "nat" && chain.family === nftFamilyOf(family),
        )
        .map(({ name }) => name);
      const rules = readRulesBeyond(table, IPTABLES_EXPRESSIONS).filter(({ chain }) => !chains.includes(chain));
      const hasPortRules = chainsAmong(table, entryChains).length > 0;
      // From 1.8.9, iptables ignores a base chain that it does not know. So one is named only if no rule is the cause.
      return { family, hasPortRules, rules, chains: rules.length > 0 ? [] : chains };
    });
}
