import type { Family } from "../../cni/address.ts";
import type { TableName } from "../../netfilter/nf-tables.ts";

export const TABLES: Record<Family, TableName> = {
  ipv4: { family: "ipv4", name: "crio-hostports" },
  ipv6: { family: "ipv6", name: "crio-hostports" },
};

/** In the order in which a packet meets them. */
export const SETS = ["hostipports", "hostports", "hairpins"];

export const DNAT_ENTRY = "KUBE-HOSTPORTS";
export const MASQ_ENTRY = "CRIO-HOSTPORTS-MASQ";

export const RUN_DIR = "/run/crio";
