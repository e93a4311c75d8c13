import { FAMILIES } from "../../../cni/address.ts";
import { outputOf, type Programs } from "../../../host/programs.ts";
import { nftFamilyOf } from "../../../netfilter/chains.ts";
import type { TableName } from "../../../netfilter/nf-tables.ts";
import { hasTable } from "../../../netfilter/nf-tables.ts";
import { parseNftItems } from "../../../netfilter/nft-listing.ts";
import type { Driver, TableRules } from "../../rules.ts";
import { type Commands, copies, copyDeletions, deletions, insertions } from "./commands.ts";
import { listingOf } from "./listing.ts";
import { HOSTPORTS, MASQUERADE } from "./names.ts";
import { MASQUERADE_CHAIN } from "./shapes.ts";
import { parseTable } from "./table.ts";

export function nftablesDriver(programs: Programs, program: string): Driver {
  const listTable = async (table: TableName) =>
    listingOf(
      parseNftItems(await outputOf(programs, program, ["-j", "list", "table", nftFamilyOf(table.family), table.name])),
    );
  const listIfThere = (table: TableName) => (hasTable(table) ? listTable(table) : undefined);

  /** One transaction, as JSON: no text from outside is ever parsed as nft syntax. */
  async function transact(sets: TableRules[], commandsFor: Commands): Promise<number> {
    const commands = [];
    const placed = sets.flatMap(({ family, rules }) => rules.map((rule) => ({ family, rule })));
    const byTable = Map.groupBy(placed, ({ family, rule }) =>
      rule.chain === MASQUERADE_CHAIN ? MASQUERADE : HOSTPORTS[family],
    );
    for (const [table, members] of byTable) {
      // Listed afresh: a table that was made anew since the sweep read it hands the same handles to other rules.
      const listing = await listTable(table);
      const inTable = [...listing.rules.values()].flat();
      const rules = members.map(({ rule }) => rule);
      for (const [chain, inChain] of Map.groupBy(rules, (rule) => rule.chain)) {
        const names = { family: nftFamilyOf(table.family), table: table.name, chain };
        commands.push(commandsFor(inChain, { names, present: listing.rules.get(chain) ?? [], inTable }));
      }
    }
    const nftables = commands.flat();
    // As arguments, which nft joins: `-f -` opens /dev/stdin, and that fails on the socket that a child's stdin is.
    const pieces = nftables.map((command, index) => `${index > 0 ? "," : ""}${JSON.stringify(command)}`);
    if (pieces.length > 0) await outputOf(programs, program, ["-j", '{"nftables":[', ...pieces, "]}"]);
    return nftables.length;
  }

  return {
    backend: "nftables",
    families: FAMILIES,
    program,
    async read({ depth }) {
      const [ipv4, ipv6, masquerade] = await Promise.all([
        listIfThere(HOSTPORTS.ipv4),
        listIfThere(HOSTPORTS.ipv6),
        depth === "withMasquerade" || depth === "table" ? listIfThere(MASQUERADE) : undefined,
      ]);
      return [parseTable("ipv4", ipv4, masquerade), parseTable("ipv6", ipv6, masquerade)];
    },
    remove: async (sets) => void (await transact(sets, deletions)),
    putBack: (sets) => transact(sets, insertions),
    reorder: (sets) => transact(sets, copies),
    restoreOrder: (sets) => transact(sets, copyDeletions),
  };
}
