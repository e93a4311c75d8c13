import { FAMILIES } from "../../cni/address.ts";
import { iptablesChainOf, nftFamilyOf } from "../../netfilter/chains.ts";
import type { TableName } from "../../netfilter/nf-tables.ts";
import type { NftItems } from "../../netfilter/nft-listing.ts";
import * as crioIptables from "../../writers/crio/iptables.ts";
import { TABLES as CRIO_TABLES } from "../../writers/crio/names.ts";
import * as crioNftables from "../../writers/crio/nftables.ts";
import * as netavarkIptables from "../../writers/netavark/iptables.ts";
import { TABLE as NETAVARK_TABLE } from "../../writers/netavark/names.ts";
import * as netavarkNftables from "../../writers/netavark/nftables.ts";
import * as portmapIptables from "../../writers/portmap/iptables/table.ts";
import { listingOf } from "../../writers/portmap/nftables/listing.ts";
import { HOSTPORTS } from "../../writers/portmap/nftables/names.ts";
import * as portmapNftables from "../../writers/portmap/nftables/table.ts";
import type { Table } from "../../writers/rules.ts";
import type { Paste } from "./parse.ts";

/** Each writer's rules among those that were pasted. */
export function writersTablesIn({ iptables, nft }: Paste): Table[] {
  const inIptables = iptables
    .filter(({ name }) => name === "nat")
    .flatMap(({ backend, family, listing }) => {
      const rules = new Map([...listing].map(([chain, lines]) => [chain, iptablesChainOf(lines).lines]));
      return [portmapIptables, netavarkIptables, crioIptables].flatMap(
        ({ parseTable }) => parseTable(backend, family, rules) ?? [],
      );
    });
  function ifThere({ family, name }: TableName, parse: (items: NftItems) => Table | Table[]): Table[] {
    const own = nft.filter(({ chain, rule, set, map }) => {
      const place = chain ?? rule ?? set ?? map;
      return place?.table === name && place.family === nftFamilyOf(family);
    });
    return own.length > 0 ? [parse(own)].flat() : [];
  }
  return [
    ...inIptables,
    ...ifThere(NETAVARK_TABLE, netavarkNftables.parseTables),
    ...FAMILIES.flatMap((family) => [
      ...ifThere(HOSTPORTS[family], (items) => portmapNftables.parseTable(family, listingOf(items))),
      ...ifThere(CRIO_TABLES[family], (items) => crioNftables.parseTable(family, items)),
    ]),
  ];
}
