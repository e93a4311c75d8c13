import { FAMILIES } from "../../cni/address.ts";
import type { Parsers } from "../port-writer.ts";
import { parseTable as parseIptables } from "./iptables/table.ts";
import { listingOf } from "./nftables/listing.ts";
import { HOSTPORTS } from "./nftables/names.ts";
import { parseTable } from "./nftables/table.ts";

export { parseIptables };

export const parseNftables: Parsers["parseNftables"] = (itemsIn) =>
  FAMILIES.flatMap((family) => {
    const items = itemsIn(HOSTPORTS[family]);
    return items ? parseTable(family, listingOf(items)) : [];
  });
