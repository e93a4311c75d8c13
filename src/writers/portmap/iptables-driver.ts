import type { Family } from "../../cni/address.ts";
import { DNAT_CHAIN, dnatChainOf, FORWARD_CHAIN, MASQ_CHAIN, SETMARK_CHAIN, SNAT_CHAIN } from "../../cni/rule-names.ts";
import { distinct } from "../../host/collections.ts";
import type { Programs } from "../../host/programs.ts";
import { ENTRY_CHAINS, jumpsTo, type Listing, targetOf } from "../../netfilter/iptables/listing.ts";
import { openTable } from "../../netfilter/iptables/restore.ts";
import { hasLegacyNat, type Iptables, legacyTables } from "../../netfilter/iptables/tools.ts";
import { existingChains, hasTable } from "../../netfilter/nf-tables.ts";
import type { Driver, ListScope } from "../driver.ts";
import { iptablesIdentity, iptablesWrites } from "../iptables-commands.ts";
import type { Table, TableRules } from "../rules.ts";
import { GRAMMAR, kindOf, parseTable } from "./iptables.ts";

export function iptablesDriver(programs: Programs, iptables: Iptables, family: Family): Driver {
  const nat = openTable(programs, iptables, family, "nat");
  const filter = openTable(programs, iptables, family, "filter");
  const { list, save, restoreProgram } = nat;
  const natWrites = iptablesWrites(GRAMMAR, nat);
  const filterWrites = iptablesWrites(GRAMMAR, filter);
  const parse = (listing: Listing) => parseTable(iptables.mode, family, listing);
  /** Splits the sets between the nat table and the filter table, which has the firewall plugin's rules. */
  const byTable = (sets: TableRules[]) =>
    Object.groupBy(sets, ({ rules }) => (rules[0]?.chain === FORWARD_CHAIN ? "inFilter" : "inNat"));

  /**
   * Drops the absent chains if there are several to list, because each absent chain except the last costs another
   * process.
   */
  async function worthListing(chains: string[]): Promise<string[]> {
    if (chains.length < 2) return chains;
    if (iptables.mode === "iptables-nft") return existingChains({ family, name: "nat" }, chains);
    const { listing } = await save();
    return chains.filter((chain) => listing.has(chain));
  }

  async function listReachable({ depth, fingerprints = [] }: ListScope): Promise<Listing> {
    const ownerChains = await worthListing(fingerprints.map(dnatChainOf));
    const listing = await list([
      ...ENTRY_CHAINS,
      ...(depth === "sharedChain" ? [] : ["POSTROUTING"]),
      DNAT_CHAIN,
      ...ownerChains,
    ]);
    // iptables 1.8.9 reports an absent chain as "incompatible" too, so it counts as absent only if nothing jumps to it.
    const isAbsent = ENTRY_CHAINS.every((chain) => listing.has(chain) && !jumpsTo(listing, chain, DNAT_CHAIN));
    if (!listing.has(DNAT_CHAIN) && !isAbsent) throw new Error(`${restoreProgram} cannot list ${DNAT_CHAIN}`);
    if (depth === "sharedChain") return listing;

    const followsMasquerade = depth !== "hostports";
    if (!followsMasquerade) listing.set("POSTROUTING", listing.get("POSTROUTING")?.filter(isNotMasquerade) ?? []);
    const isOurs = (chain: string) =>
      kindOf(chain) || chain === SNAT_CHAIN || (followsMasquerade && [MASQ_CHAIN, SETMARK_CHAIN].includes(chain));
    const tried = new Set(listing.keys());
    for (;;) {
      const targets = [...listing.values()].flat().flatMap((line) => targetOf(line) ?? []);
      const next = distinct(targets).filter((chain) => !tried.has(chain) && isOurs(chain));
      if (next.length === 0) return listing;
      for (const chain of next) tried.add(chain);
      for (const [chain, lines] of await list(next)) listing.set(chain, lines);
    }
  }

  async function readTable(scope: ListScope): Promise<Table> {
    // ip6tables-save 1.8.2 fails where the table does not exist.
    if (family === "ipv6" && iptables.mode === "iptables-nft" && !hasTable({ family, name: "nat" }))
      return parse(new Map());
    const { listing, isIncompatible } = await save();
    return isIncompatible ? { ...parse(await listReachable(scope)), isIncompatible } : parse(listing);
  }

  const isLoaded = () => iptables.mode !== "iptables-legacy" || hasLegacyNat(family);

  return {
    ...iptablesIdentity("portmap", iptables, family),
    async read(scope) {
      if (!isLoaded()) return [parse(new Map())];
      return [scope.depth === "table" ? await readTable(scope) : parse(await listReachable(scope))];
    },
    async readForwardRules() {
      const hasFilter = iptables.mode === "iptables-nft" || legacyTables(family).includes("filter");
      const listing: Listing = hasFilter
        ? await filter.list(["FORWARD", FORWARD_CHAIN], { keepsAll: true })
        : new Map();
      // If iptables cannot print FORWARD, assume that it has the jump.
      const isHooked = !listing.has("FORWARD") || jumpsTo(listing, "FORWARD", FORWARD_CHAIN);
      return { lines: listing.get(FORWARD_CHAIN) ?? [], isHooked };
    },
    ...natWrites,
    async remove(sets) {
      const { inNat, inFilter } = byTable(sets);
      if (inNat) await natWrites.remove(inNat);
      if (inFilter) await filterWrites.remove(inFilter);
    },
    async putBack(sets) {
      const { inNat, inFilter } = byTable(sets);
      return (inNat ? await natWrites.putBack(inNat) : 0) + (inFilter ? await filterWrites.putBack(inFilter) : 0);
    },
  };
}

const isNotMasquerade = (line: string) => !kindOf(targetOf(line));
