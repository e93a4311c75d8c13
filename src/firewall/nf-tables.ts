// Which tables and chains exist, asked of the kernel. Before nft 1.0.1, any `nft list` fetches all of kube-proxy's rules.

import { existsSync, readFileSync } from "node:fs";
import { tolerate } from "../host/attempt.ts";
import { readIfPresent } from "../host/files.ts";
import { request, textAttribute } from "../host/netlink.ts";
import type { NetfilterFamily } from "./nfnetlink.ts";
import { nfgenmsg, withNetfilter } from "./nfnetlink.ts";

const [NFT_MSG_GETTABLE, NFT_MSG_GETCHAIN] = [0xa01, 0xa04];
const [NFTA_TABLE_NAME, NFTA_CHAIN_TABLE, NFTA_CHAIN_NAME] = [1, 1, 3];

export interface TableName {
  family: NetfilterFamily;
  name: string;
}

const exists = (socket: number, type: number, body: Buffer[]) =>
  tolerate(["ENOENT"], () => request(socket, type, body)) !== undefined;

export const hasTable = ({ family, name }: TableName): boolean =>
  withNetfilter((socket) => exists(socket, NFT_MSG_GETTABLE, [nfgenmsg(family), textAttribute(NFTA_TABLE_NAME, name)]));

export function chainsAmong({ family, name }: TableName, chains: string[]): string[] {
  const table = [nfgenmsg(family), textAttribute(NFTA_CHAIN_TABLE, name)];
  return withNetfilter((socket) =>
    chains.filter((chain) => exists(socket, NFT_MSG_GETCHAIN, [...table, textAttribute(NFTA_CHAIN_NAME, chain)])),
  );
}

/** Whether nf_tables can be asked without the kernel loading it for us. */
export function isNftablesLoaded(): boolean {
  if (existsSync("/sys/module/nf_tables") || !existsSync("/proc/modules")) return true;
  if (/^nf_tables /m.test(readFileSync("/proc/modules", "utf8"))) return true;
  const release = readFileSync("/proc/sys/kernel/osrelease", "utf8").trim();
  // Without the list of built-in modules we cannot tell, and a needless module is the lesser harm than a missed rule.
  return readIfPresent(`/lib/modules/${release}/modules.builtin`)?.includes("/nf_tables.ko") ?? true;
}
