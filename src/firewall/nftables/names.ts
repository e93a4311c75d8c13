import type { Family } from "../../cni/address.ts";
import type { TableName } from "../nf-tables.ts";

export const HOSTPORTS: Record<Family, TableName> = {
  ipv4: { family: "ipv4", name: "cni_hostport" },
  ipv6: { family: "ipv6", name: "cni_hostport" },
};

export const MASQUERADE: TableName = { family: "inet", name: "cni_plugins_masquerade" };

/** As `nft` spells it. */
export const nftFamilyOf = ({ family }: TableName): string => ({ ipv4: "ip", ipv6: "ip6", inet: "inet" })[family];
