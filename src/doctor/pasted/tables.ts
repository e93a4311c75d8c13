import { iptablesChainOf, nftFamilyOf } from "../../netfilter/chains.ts";
import type { TableName } from "../../netfilter/nf-tables.ts";
import type { NftItems } from "../../netfilter/nft-listing.ts";
import type { Parsers } from "../../writers/port-writer.ts";
import type { Table } from "../../writers/rules.ts";
import type { Paste } from "./parse.ts";

/** Each writer's rules among those that were pasted. */
export function writersTablesIn({ iptables, nft }: Paste, writers: Parsers[]): Table[] {
  const inIptables = iptables
    .filter(({ name }) => name === "nat")
    .flatMap(({ backend, family, listing }) => {
      const rules = new Map([...listing].map(([chain, lines]) => [chain, iptablesChainOf(lines).lines]));
      return writers.flatMap(({ parseIptables }) => parseIptables(backend, family, rules) ?? []);
    });

  function itemsIn({ family, name }: TableName): NftItems | undefined {
    const own = nft.filter(({ chain, rule, set, map }) => {
      const place = chain ?? rule ?? set ?? map;
      return place?.table === name && place.family === nftFamilyOf(family);
    });
    return own.length > 0 ? own : undefined;
  }

  return [...inIptables, ...writers.flatMap(({ parseNftables }) => parseNftables(itemsIn))];
}
