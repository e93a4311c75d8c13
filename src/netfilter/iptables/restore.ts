// Lists and changes an iptables table through iptables-restore, which handles many chains in one process.

import type { Family } from "../../cni/address.ts";
import type { Exit, RunOptions } from "../../host/child.ts";
import { once } from "../../host/collections.ts";
import { Failure, hasCode, messageOf } from "../../host/failure.ts";
import { exitFailure, outputOf, type Programs } from "../../host/programs.ts";
import { blocksOf, printBlocks } from "./large-table.ts";
import { awaitCpuToCopy } from "./legacy-table.ts";
import { type Listing, type ListingOptions, lineReader, listingReader, type TakeLine } from "./listing.ts";
import { companionOf, type Iptables, isBefore18, isXtablesLocked } from "./tools.ts";

const NO_SUCH_CHAIN = /is incompatible|No chain\/target\/match|does not exist|line \d+ failed/;

/** One native nftables rule makes iptables-save print this comment in place of the table. */
const INCOMPATIBLE = /^# Table .* is incompatible/;

/**
 * Listing a legacy table is one copy from the kernel and needs no lock. But iptables-restore holds the xtables lock
 * anyway while it parses and prints, which blocks portmap and kube-proxy. So a listing locks a file that is private to
 * its process instead.
 */
const PRIVATE_LOCK = { XTABLES_LOCKFILE: "/proc/self/status" };

export type IptablesTable = ReturnType<typeof openTable>;

export function openTable(programs: Programs, iptables: Iptables, family: Family, table: string) {
  const restoreProgram = companionOf(programs, iptables, family, "restore");
  const isLegacy = iptables.mode === "iptables-legacy";
  const awaitCpu = async () => isLegacy && (await awaitCpuToCopy(family, table, programs.deadline));
  const ignoresPrivateLock = once(async () => isLegacy && (await isBefore18(6, programs, iptables)));

  /** Without `--noflush`, iptables-restore would wipe the table. */
  async function restore(commands: string[], options: RunOptions): Promise<Exit> {
    await awaitCpu();
    // Longer than our own deadline, so that the deadline decides how long we wait for the xtables lock.
    const seconds = Math.ceil(programs.deadline() / 1000) + 1;
    const input = `*${table}\n${commands.join("\n")}\nCOMMIT\n`;
    return programs.run(restoreProgram, ["--noflush", "--wait", String(seconds)], { ...options, input });
  }

  /** Runs the commands as one transaction, and returns their number. */
  async function commit(commands: string[]): Promise<number> {
    if (commands.length === 0) return 0;
    const exit = await restore(commands, { onOutput: () => undefined }).catch(async (error: unknown) => {
      const isLocked = hasCode(error, "out-of-time") && isLegacy && (await isXtablesLocked());
      throw isLocked ? new Failure("out-of-time", `${messageOf(error)}, and the xtables lock is held`) : error;
    });
    if (exit.status !== 0) throw new Failure("refused", exitFailure(restoreProgram, exit).message);
    return commands.length;
  }

  /**
   * Prints the chains, and returns those that could not be listed. iptables-restore stops at such a chain, so it is run
   * again for the chains after it.
   */
  async function print(chains: string[], take: TakeLine): Promise<string[]> {
    const unlisted: string[] = [];
    for (let wanted = chains; wanted.length > 0; ) {
      const printed = new Set<string | undefined>();
      const lines = lineReader((line) => {
        printed.add(/^-[PN] (\S+)/.exec(line)?.[1]);
        take(line);
      });
      const exit = await restore(
        wanted.map((chain) => `-S ${chain}`),
        { env: PRIVATE_LOCK, onOutput: lines.read },
      );
      lines.end();
      const stoppedAt = wanted.find((chain) => !printed.has(chain));
      if (exit.status === 0 && !stoppedAt) break;
      if (exit.status !== 1 || !stoppedAt || !NO_SUCH_CHAIN.test(exit.stderr)) throw exitFailure(restoreProgram, exit);
      unlisted.push(stoppedAt);
      wanted = wanted.slice(wanted.indexOf(stoppedAt) + 1);
    }
    return unlisted;
  }

  /**
   * Prints the whole table without taking the lock. `isIncompatible` means that a native nftables rule hides some or
   * all of it.
   */
  async function printAll(take: TakeLine): Promise<{ isIncompatible: boolean }> {
    const blocks = isLegacy ? undefined : blocksOf({ family, name: table });
    // Blocks are faster only if iptables fetches just the named chains, which is tested from 1.8.7 on.
    if (blocks && !(await isBefore18(7, programs, iptables))) return printBlocks(blocks, print, take);

    await awaitCpu();
    let isIncompatible = false;
    const lines = lineReader((line) => {
      isIncompatible ||= INCOMPATIBLE.test(line);
      take(line);
    });
    await outputOf(programs, companionOf(programs, iptables, family, "save"), ["-t", table], { onOutput: lines.read });
    lines.end();
    return { isIncompatible };
  }

  async function save(options?: ListingOptions) {
    const { listing, take } = listingReader(options);
    return { listing, ...(await printAll(take)) };
  }

  async function list(chains: string[], options?: ListingOptions): Promise<Listing> {
    const named = { ...options, only: new Set(chains) };
    if (await ignoresPrivateLock()) return (await save(named)).listing;
    const { listing, take } = listingReader(named);
    await print(chains, take);
    return listing;
  }

  return { list, save, printAll, commit, restoreProgram, mode: iptables.mode };
}
