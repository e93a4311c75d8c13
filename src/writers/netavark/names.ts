import type { TableName } from "../../netfilter/nf-tables.ts";

export const TABLE: TableName = { family: "inet", name: "netavark" };

/** In either backend, the chain that every packet for a published port passes. */
export const DNAT_ENTRY = "NETAVARK-HOSTPORT-DNAT";
export const SETMARK = "NETAVARK-HOSTPORT-SETMARK";

export const RUN_DIR = "/run/containers/networks";
