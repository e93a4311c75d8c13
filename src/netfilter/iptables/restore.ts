// iptables-restore, which lists and changes single chains of a table in one process.

import type { Family } from "../../cni/address.ts";
import type { Exit, RunOptions } from "../../host/child.ts";
import { OutOfTime } from "../../host/clock.ts";
import { once } from "../../host/collections.ts";
import type { Programs } from "../../host/programs.ts";
import { failureOf, outputOf } from "../../host/programs.ts";
import { awaitCpuToCopy } from "./legacy-table.ts";
import type { Listing, ListingOptions } from "./listing.ts";
import { listingReader } from "./listing.ts";
import type { Iptables } from "./tools.ts";
import { companionOf, isBefore18, isXtablesLocked } from "./tools.ts";

const NO_SUCH_CHAIN = /is incompatible|No chain\/target\/match|does not exist|line \d+ failed/;

/**
 * A legacy listing is one copy from the kernel and needs no lock, but iptables-restore holds the xtables lock all the
 * same, while it parses and prints, and portmap and kube-proxy wait. So it gets a file that is each process's own.
 */
const PRIVATE_LOCK = { XTABLES_LOCKFILE: "/proc/self/status" };

export type IptablesTable = ReturnType<typeof openTable>;

export function openTable(programs: Programs, iptables: Iptables, family: Family, table: string) {
  const restoreProgram = companionOf(programs, iptables, family, "restore");
  const isLegacy = iptables.mode === "iptables-legacy";
  const awaitCpu = async () => isLegacy && (await awaitCpuToCopy(family, table, programs.deadline));
  const insistsOnLock = once(async () => isLegacy && (await isBefore18(6, programs, iptables)));

  /** Without `--noflush`, iptables-restore would wipe the table. */
  async function restore(commands: string[], options: RunOptions): Promise<Exit> {
    await awaitCpu();
    // Longer than our own deadline, which thus decides how long the xtables lock is waited for.
    const seconds = Math.ceil(programs.deadline() / 1000) + 1;
    const input = `*${table}\n${commands.join("\n")}\nCOMMIT\n`;
    return programs.run(restoreProgram, ["--noflush", "--wait", String(seconds)], { ...options, input });
  }

  /** Returns how many commands that was. */
  async function commit(commands: string[]): Promise<number> {
    if (commands.length === 0) return 0;
    const exit = await restore(commands, { onOutput: () => undefined }).catch(async (error: unknown) => {
      const isLocked = error instanceof OutOfTime && isLegacy && (await isXtablesLocked());
      throw isLocked ? new OutOfTime(`${error.message}, and the xtables lock is held`) : error;
    });
    if (exit.status !== 0) throw failureOf(restoreProgram, exit);
    return commands.length;
  }

  /** iptables-save prints the whole table, and takes no lock. */
  async function save(options?: ListingOptions) {
    await awaitCpu();
    const reader = listingReader(options);
    await outputOf(programs, companionOf(programs, iptables, family, "save"), ["-t", table], { onOutput: reader.read });
    return reader.end();
  }

  /** One process lists many chains. It stops at a chain that it cannot list, so we go on behind that one. */
  async function list(chains: string[], options?: ListingOptions): Promise<Listing> {
    if (await insistsOnLock()) return (await save({ ...options, only: new Set(chains) })).listing;
    const listing: Listing = new Map();
    for (let wanted = chains; wanted.length > 0; ) {
      const reader = listingReader(options);
      const exit = await restore(
        wanted.map((chain) => `-S ${chain}`),
        { env: PRIVATE_LOCK, onOutput: reader.read },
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

  return { list, save, commit, restoreProgram };
}
