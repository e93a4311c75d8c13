// In nft mode, iptables-save takes time in the square of a table's chains: minutes beside 60,000 endpoints. It also starts
// over at each change. So a large table is printed in blocks of named chains, which takes seconds.

import type { Family } from "../../cni/address.ts";
import { distinct, inBlocks } from "../../host/collections.ts";
import { attempt } from "../../host/failure.ts";
import { builtInChains } from "../chains.ts";
import { chainsAmong, readChainNames, type TableName } from "../nf-tables.ts";
import { OF_INTEREST, type TakeLine, targetOf } from "./listing.ts";

/** Up to here, iptables-save takes a fraction of a second. */
const FEW_CHAINS = 2000;
/** Larger blocks are no faster, and take more memory. */
const BLOCK_CHAINS = 500;

/** nft allows names that iptables-restore would refuse, or read as syntax. */
const PLAIN_NAME = /^\w[\w.:-]{0,27}$/;

interface Blocks {
  table: TableName;
  /** The built-in chains and the port writers'. Verdicts rest on these, so one process prints them as of one moment. */
  first: string[];
  others: string[];
}

/** Undefined where iptables-save serves better. */
export function blocksOf(table: TableName & { family: Family }): Blocks | undefined {
  const read = attempt(() => readChainNames(table));
  // We give up on a table that changes without pause, and iptables-save waits for one.
  if (!read.ok) return undefined;
  const builtIn = builtInChains("iptables-nft", table.family, table.name).map(({ name }) => name);
  const names = distinct([...builtIn, ...read.value.sort()]);
  const { first = [], others = [] } = Object.groupBy(names, (name) =>
    builtIn.includes(name) || OF_INTEREST.test(name) ? "first" : "others",
  );
  const isWorthIt = others.length > FEW_CHAINS && names.every((name) => PLAIN_NAME.test(name));
  return isWorthIt ? { table, first, others } : undefined;
}

/** `print` returns the chains that it could not list. */
export async function printBlocks(
  { table, first, others }: Blocks,
  print: (chains: string[], take: TakeLine) => Promise<string[]>,
  take: TakeLine,
): Promise<{ isIncompatible: boolean }> {
  const known = new Set([...first, ...others]);
  let isIncompatible = false;

  /** Chains come and go meanwhile. A jump leads to a new one, and one that is gone is no failure. */
  async function printBlock(chains: string[]): Promise<void> {
    const targets = new Set<string>();
    const unlisted = await print(chains, (line) => {
      const target = targetOf(line);
      if (target && !known.has(target) && PLAIN_NAME.test(target)) targets.add(target);
      take(line);
    });
    isIncompatible ||= chainsAmong(table, unlisted).length > 0;
    const made = chainsAmong(table, [...targets]);
    for (const chain of made) known.add(chain);
    if (made.length > 0) await printBlock(made);
  }

  await printBlock(first);
  // Each chain that is gone would cost another process.
  for (const block of inBlocks(others, BLOCK_CHAINS)) await printBlock(chainsAmong(table, block));
  return { isIncompatible };
}
