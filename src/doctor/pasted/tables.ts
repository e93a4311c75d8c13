import { iptablesChainOf, nftFamilyOf } from "../../netfilter/chains.ts";
import type { TableName } from "../../netfilter/nf-tables.ts";
import type { RuleLocations } from "../../netfilter/tables.ts";
import type { WriterCode } from "../../writers/port-writer.ts";
import type { Table } from "../../writers/rules.ts";
import type { Paste } from "./parse.ts";

/** Each writer's rules among those that were pasted. */
export function writersTablesIn({ iptables, nft }: Paste, writers: (RuleLocations & WriterCode)[]): Table[] {
  const inIptables = iptables
    .filter(({ name }) => name === "nat")
    .flatMap(({ backend, family, listing }) => {
      const rules = new Map([...listing].map(([chain, lines]) => [chain, iptablesChainOf(lines).lines]));
      return writers.flatMap(({ parseIptables }) => parseIptables(backend, family, rules) ?? []);
    });

  const itemsIn = ({ family, name }: TableName) =>
    nft.filter(({ chain, rule, set, map }) => {
      const place = chain ?? rule ?? set ?? map;
      return place?.table === name && place.family === nftFamilyOf(family);
    });
  const inNftables = writers.flatMap(({ nftTables, parseNftables }) =>
    nftTables.filter((table) => itemsIn(table).length > 0).flatMap((table) => parseNftables(table, itemsIn(table))),
  );
  return [...inIptables, ...inNftables];
}
