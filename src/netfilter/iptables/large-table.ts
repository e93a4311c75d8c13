// Prints a large iptables-nft table in blocks of named chains, which takes seconds. iptables-save needs time quadratic
// in the number of chains, which means minutes with 60,000 endpoints, and it restarts at each change.

import type { Family } from "../../cni/address.ts";
import { distinct, inBlocks } from "../../host/collections.ts";
import { attempt } from "../../host/failure.ts";
import { builtInChains } from "../chains.ts";
import { existingChains, readChainNames, type TableName } from "../nf-tables.ts";
import { PORT_RULE_CHAINS, type TakeLine, targetOf } from "./listing.ts";

/** With up to this many chains, iptables-save takes a fraction of a second. */
const FEW_CHAINS = 2000;
/** Larger blocks are no faster, and take more memory. */
const BLOCK_CHAINS = 500;

/** nft allows names that iptables-restore would refuse, or read as syntax. */
const PLAIN_NAME = /^\w[\w.:-]{0,27}$/;

interface Blocks {
  table: TableName;
  /**
   * The built-in chains and the port writers' chains. Verdicts depend on them, so one process prints them all, as one
   * consistent view.
   */
  first: string[];
  others: string[];
}

/** Divides a table's chains into blocks. Undefined if iptables-save should be used instead. */
export function blocksOf(table: TableName & { family: Family }): Blocks | undefined {
  const read = attempt(() => readChainNames(table));
  // Reading the names fails on a table that changes constantly, whereas iptables-save keeps trying.
  if (!read.ok) return undefined;
  const builtIn = builtInChains("iptables-nft", table.family, table.name).map(({ name }) => name);
  const names = distinct([...builtIn, ...read.value.sort()]);
  const { first = [], others = [] } = Object.groupBy(names, (name) =>
    builtIn.includes(name) || PORT_RULE_CHAINS.test(name) ? "first" : "others",
  );
  const isWorthIt = others.length > FEW_CHAINS && names.every((name) => PLAIN_NAME.test(name));
  return isWorthIt ? { table, first, others } : undefined;
}

/** Prints all blocks. `print` must return the chains that it could not list. */
export async function printBlocks(
  { table, first, others }: Blocks,
  print: (chains: string[], take: TakeLine) => Promise<string[]>,
  take: TakeLine,
): Promise<{ isIncompatible: boolean }> {
  const known = new Set([...first, ...others]);
  let isIncompatible = false;

  /**
   * Chains may be created and deleted during the listing. A new one is found by the jump to it, and a deleted one is
   * not a failure.
   */
  async function printBlock(chains: string[]): Promise<void> {
    const targets = new Set<string>();
    const unlisted = await print(chains, (line) => {
      const target = targetOf(line);
      if (target && !known.has(target) && PLAIN_NAME.test(target)) targets.add(target);
      take(line);
    });
    isIncompatible ||= existingChains(table, unlisted).length > 0;
    const created = existingChains(table, [...targets]);
    for (const chain of created) known.add(chain);
    if (created.length > 0) await printBlock(created);
  }

  await printBlock(first);
  // Deleted chains are filtered out first, because each would cost another process.
  for (const block of inBlocks(others, BLOCK_CHAINS)) await printBlock(existingChains(table, block));
  return { isIncompatible };
}
