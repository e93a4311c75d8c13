// The nft program, spoken to in JSON, so that no text from outside is ever parsed as nft syntax.

import { outputOf, type Programs } from "../host/programs.ts";
import { nftFamilyOf } from "./chains.ts";
import { hasTable, type TableName } from "./nf-tables.ts";
import { type NftItems, parseNftItems } from "./nft-listing.ts";

export const listNftTable = async (programs: Programs, { family, name }: TableName): Promise<NftItems> =>
  parseNftItems(await outputOf(programs, "nft", ["-j", "list", "table", nftFamilyOf(family), name]));

export const listNftTableIfThere = async (programs: Programs, table: TableName): Promise<NftItems | undefined> =>
  hasTable(table) ? listNftTable(programs, table) : undefined;

/** One transaction. Returns how many commands it had. */
export async function runNft(programs: Programs, commands: object[]): Promise<number> {
  // As arguments, which nft joins: `-f -` opens /dev/stdin, and that fails on the socket that a child's stdin is.
  const pieces = commands.map((command, index) => `${index > 0 ? "," : ""}${JSON.stringify(command)}`);
  if (pieces.length > 0) await outputOf(programs, "nft", ["-j", '{"nftables":[', ...pieces, "]}"]);
  return commands.length;
}
