// iptables-restore, which lists and changes single chains of a table in one process.

import type { Family } from "../../cni/address.ts";
import { OutOfTime } from "../../host/clock.ts";
import type { Exit, Programs } from "../../host/programs.ts";
import { failureOf } from "../../host/programs.ts";
import type { Listing, ListingOptions } from "./listing.ts";
import { listingReader } from "./listing.ts";
import type { Iptables } from "./tools.ts";
import { companionOf, isXtablesLocked } from "./tools.ts";

const NO_SUCH_CHAIN = /is incompatible|No chain\/target\/match|does not exist|line \d+ failed/;

export function openTable(programs: Programs, iptables: Iptables, family: Family, table: string) {
  const restoreProgram = companionOf(programs, iptables, family, "restore");

  /** Without `--noflush`, iptables-restore would wipe the table. */
  async function restore(commands: string[], onOutput: (text: string) => void): Promise<Exit> {
    // Longer than our own deadline, which thus decides how long the xtables lock is waited for.
    const seconds = Math.ceil(programs.deadline() / 1000) + 1;
    const input = `*${table}\n${commands.join("\n")}\nCOMMIT\n`;
    try {
      return await programs.run(restoreProgram, ["--noflush", "--wait", String(seconds)], { input, onOutput });
    } catch (error) {
      const isLocked = error instanceof OutOfTime && iptables.mode === "iptables-legacy" && (await isXtablesLocked());
      throw isLocked ? new OutOfTime(`${error.message}, and the xtables lock is held`) : error;
    }
  }

  async function commit(commands: string[]): Promise<void> {
    const exit = await restore(commands, () => undefined);
    if (exit.status !== 0) throw failureOf(restoreProgram, exit);
  }

  /** One process lists many chains. It stops at a chain that it cannot list, so we go on behind that one. */
  async function list(chains: string[], options?: ListingOptions): Promise<Listing> {
    const listing: Listing = new Map();
    for (let wanted = chains; wanted.length > 0; ) {
      const reader = listingReader(options);
      const exit = await restore(
        wanted.map((chain) => `-S ${chain}`),
        reader.read,
      );
      for (const [chain, lines] of reader.end().listing) listing.set(chain, lines);
      const stoppedAt = wanted.findIndex((chain) => !listing.has(chain));
      if (exit.status === 0 && stoppedAt === -1) break;
      if (exit.status !== 1 || stoppedAt === -1 || !NO_SUCH_CHAIN.test(exit.stderr))
        throw failureOf(restoreProgram, exit);
      wanted = wanted.slice(stoppedAt + 1);
    }
    return listing;
  }

  return { list, commit, restoreProgram };
}
