import type { Family } from "../../cni/address.ts";
import type { TableName } from "../../netfilter/nf-tables.ts";

export const HOSTPORTS: Record<Family, TableName> = {
  ipv4: { family: "ipv4", name: "cni_hostport" },
  ipv6: { family: "ipv6", name: "cni_hostport" },
};

export const MASQUERADE: TableName = { family: "inet", name: "cni_plugins_masquerade" };
