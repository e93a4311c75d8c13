import { FAMILIES, type Family } from "../../cni/address.ts";
import { distinct } from "../../host/collections.ts";
import { attemptAsync } from "../../host/failure.ts";
import type { Programs } from "../../host/programs.ts";
import { ENTRY_CHAINS, targetOf } from "../../netfilter/iptables/listing.ts";
import { openTable } from "../../netfilter/iptables/restore.ts";
import type { Iptables } from "../../netfilter/iptables/tools.ts";
import type { TableName } from "../../netfilter/nf-tables.ts";
import { listNftTableIfThere, type NftItems, runNft } from "../../netfilter/nft.ts";
import type { Driver } from "../driver.ts";
import { iptablesIdentity, iptablesWrites } from "../iptables-commands.ts";
import type { Table, TableRules } from "../rules.ts";
import * as inIptables from "./iptables.ts";
import { DNAT_ENTRY, MASQ_ENTRY, TABLES } from "./names.ts";
import { elementCommands, parseTable } from "./nftables.ts";

export const parseIptables = inIptables.parseTable;

export const parseNftables = ({ family }: TableName, items: NftItems): Table[] =>
  family === "inet" ? [] : [parseTable(family, items)];

export function iptablesDriver(programs: Programs, iptables: Iptables, family: Family): Driver {
  const nat = openTable(programs, iptables, family, "nat");
  return {
    ...iptablesIdentity("CRI-O", iptables, family),
    async read() {
      const listing = await nat.list([...ENTRY_CHAINS, DNAT_ENTRY, MASQ_ENTRY]);
      if (!listing.has(DNAT_ENTRY)) throw new Error(`${nat.restoreProgram} cannot list ${DNAT_ENTRY}`);
      const targets = [...listing.values()].flat().flatMap((line) => targetOf(line) ?? []);
      const ownChains = await nat.list(distinct(targets).filter(inIptables.GRAMMAR.makes));
      const table = parseIptables(iptables.mode, family, new Map([...listing, ...ownChains]));
      return table ? [table] : [];
    },
    ...iptablesWrites(inIptables.GRAMMAR, nat),
  };
}

export function nftablesDriver(programs: Programs, program: string): Driver {
  async function read() {
    const tables = FAMILIES.map(async (family) => {
      const items = await listNftTableIfThere(programs, TABLES[family]);
      return items ? parseTable(family, items) : [];
    });
    return (await Promise.all(tables)).flat();
  }
  async function putBack(sets: TableRules[]): Promise<number> {
    // The comment is ignored, because an element forwards the same way whichever sandbox it names.
    const withoutComment = ({ text }: { text: string }) => text.replace(/ comment "\w+"/, "");
    const present = new Set(
      (await read()).flatMap(({ groups }) => groups.flatMap(({ rules }) => rules.map(withoutComment))),
    );
    const absent = sets.map((set) => ({
      ...set,
      rules: set.rules.filter((rule) => !present.has(withoutComment(rule))),
    }));
    const commands = elementCommands(["add"], absent);
    const [failure] = await addElements(commands);
    if (failure !== undefined) throw new Error(failure);
    return commands.length;
  }
  /**
   * Returns the failures. A failed batch is split in halves, so that a key which another pod has taken does not block
   * the other elements.
   */
  async function addElements(commands: object[]): Promise<string[]> {
    const added = await attemptAsync(() => runNft(programs, commands));
    if (added.ok) return [];
    if (commands.length === 1) return [added.error.message];
    const half = commands.length >> 1;
    return [...(await addElements(commands.slice(0, half))), ...(await addElements(commands.slice(half)))];
  }
  const hasNoOrder = () => Promise.reject(new Error("the elements of a map have no order"));
  return {
    writer: "CRI-O",
    backend: "nftables",
    families: FAMILIES,
    program,
    read,
    remove: async (sets) => runNft(programs, elementCommands(["add", "delete"], sets)),
    putBack,
    reorder: hasNoOrder,
    restoreOrder: hasNoOrder,
  };
}
