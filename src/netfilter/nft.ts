// The nft program, spoken to in JSON, so that no text from outside is ever parsed as nft syntax.

import { closeSync, writeFileSync } from "node:fs";
import { libc } from "../host/libc.ts";
import { outputOf, type Programs } from "../host/programs.ts";
import { nftFamilyOf } from "./chains.ts";
import { hasTable, type TableName } from "./nf-tables.ts";
import { type NftItems, parseNftItems } from "./nft-listing.ts";

export const listNftTable = async (programs: Programs, { family, name }: TableName): Promise<NftItems> =>
  parseNftItems(await outputOf(programs, "nft", ["-j", "list", "table", nftFamilyOf(family), name]));

export const listNftTableIfThere = async (programs: Programs, table: TableName): Promise<NftItems | undefined> =>
  hasTable(table) ? listNftTable(programs, table) : undefined;

const MFD_CLOEXEC = 1;

/** One transaction. Returns how many commands it had. */
export async function runNft(programs: Programs, commands: object[]): Promise<number> {
  if (commands.length === 0) return 0;
  // A file in memory: arguments have a size limit, and `-f -` opens /dev/stdin anew, which fails on a socket.
  const input = libc("memfd_create", Buffer.from("nft\0"), MFD_CLOEXEC);
  try {
    // By its path, which leaves the descriptor's own offset at the start.
    writeFileSync(`/proc/self/fd/${input}`, JSON.stringify({ nftables: commands }));
    await outputOf(programs, "nft", ["-j", "-f", "-"], { input });
  } finally {
    closeSync(input);
  }
  return commands.length;
}
