// How a chain is named, in whichever backend it is.

import type { Backend } from "../store/record.ts";

export type Hook = "prerouting" | "input" | "forward" | "output" | "postrouting";

/** A chain, or an nftables set. */
export interface Ref {
  backend: Backend;
  /** As nft spells it: `ip`, `ip6`, `inet`, `bridge` or `netdev`. */
  family: string;
  table: string;
  name: string;
}

export const keyOf = ({ backend, family, table, name }: Ref): string => `${backend} ${family} ${table} ${name}`;

/** A chain through which the kernel sends packets by itself. */
export interface BaseChain extends Ref {
  /** `link` is for the bridge and netdev families, whose chains see frames and not our packets. */
  hook: Hook | "link";
  priority: number;
  isNat: boolean;
  /** Undefined if it is told by the listing. */
  drops?: boolean;
}
