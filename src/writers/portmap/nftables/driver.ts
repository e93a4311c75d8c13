import { FAMILIES } from "../../../cni/address.ts";
import type { Programs } from "../../../host/programs.ts";
import type { TableName } from "../../../netfilter/nf-tables.ts";
import { listNftTableIfThere } from "../../../netfilter/nft.ts";
import { nftWrites } from "../../nft-commands.ts";
import type { Driver } from "../../rules.ts";
import { listingOf } from "./listing.ts";
import { HOSTPORTS, MASQUERADE } from "./names.ts";
import { MASQUERADE_CHAIN, shapeOf } from "./shapes.ts";
import { parseTable } from "./table.ts";

export function nftablesDriver(programs: Programs, program: string): Driver {
  async function listIfThere(table: TableName) {
    const items = await listNftTableIfThere(programs, table);
    return items && listingOf(items);
  }
  return {
    writer: "portmap",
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
    ...nftWrites(programs, {
      tableOf: ({ family }, { chain }) => (chain === MASQUERADE_CHAIN ? MASQUERADE : HOSTPORTS[family]),
      textOf: (chain, { expr, comment }) => (comment === undefined ? undefined : shapeOf(chain, expr, comment)?.text),
    }),
  };
}
