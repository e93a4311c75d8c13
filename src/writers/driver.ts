// The interfaces for listing and changing rules: `Driver` for one writer and backend, and `Firewall` for all of them.

import type { Family } from "../cni/address.ts";
import { attemptAsync, type Failure } from "../host/failure.ts";
import type { Backend } from "../store/record.ts";
import { describeBackend, type RuleReading, type Table, type TableRules } from "./rules.ts";

export interface ListScope {
  /**
   * How much to list:
   * - `sharedChain`: the chain that all hostPort packets pass, without following its jumps.
   * - `hostports`: also the chains that it jumps to.
   * - `withMasquerade`: also the shared mark and masquerade chains, and ipMasq's rules.
   * - `table`: everything, which takes seconds on a node with kube-proxy.
   */
  depth: "sharedChain" | "hostports" | "withMasquerade" | "table";
  /** Owners whose chains are listed even if nothing jumps to them. */
  fingerprints?: string[];
}

/** Lists and changes one writer's rules in one backend. */
export interface Driver extends Writes {
  writer: string;
  backend: Backend;
  families: readonly Family[];
  program: string;
  read(scope: ListScope): Promise<Table[]>;
  /** The lines of the firewall plugin's chain, and whether FORWARD jumps to it. Only iptables has this chain. */
  readForwardRules?(): Promise<{ lines: string[]; isHooked: boolean }>;
}

/** The changes that a driver can make. All but `remove` return the number of commands that they ran. */
export interface Writes {
  /** In each table, removes all of the rules or none. */
  remove(sets: TableRules[]): Promise<unknown>;
  /** Adds the rules that are absent. */
  putBack(sets: TableRules[]): Promise<number>;
  /** Makes the moves of a reorder, all or none. */
  reorder(sets: TableRules[]): Promise<number>;
  /** Reverses the moves of a reorder that are still in effect. */
  restoreOrder(sets: TableRules[]): Promise<number>;
}

export interface Drivers {
  drivers: Driver[];
  /** Tables that may hold rules but that no installed program can read. */
  unreachable: string[];
}

export type Placing = "putBack" | "reorder" | "restoreOrder";

/** The drivers of all writers and backends behind one interface. */
export interface Firewall {
  read(scope: ListScope): Promise<RuleReading>;
  /**
   * The firewall plugin's rules, by table and pod address. `isWhole` means that both of the address's rules exist, and
   * that FORWARD jumps to their chain.
   */
  readForwardRules(): Promise<{ address: string; table: TableRules; isWhole: boolean }[]>;
  /**
   * Removes the sets, in one transaction for each table. Returns the failure of each set that was not removed. With
   * `isolate`, a failed batch is split in halves until the failing sets are found, so that one bad set does not keep
   * all other stale rules in place.
   */
  remove(sets: TableRules[], isolate: boolean): Promise<Map<TableRules, Failure>>;
  /**
   * Returns the sets of each table that changed. A failure is thrown only after every table was tried, because a live
   * pod may depend on any of them.
   */
  place(how: Placing, sets: TableRules[]): Promise<TableRules[]>;
}

/** Reads with every driver. A table that cannot be read is reported as a failure, and does not affect the others. */
export async function readWith(drivers: Driver[], scope: ListScope): Promise<RuleReading> {
  const readings = await Promise.all(
    drivers.map(async (driver): Promise<RuleReading> => {
      const read = await attemptAsync(() => driver.read(scope));
      if (read.ok) return { tables: read.value, failures: [] };
      const why = `cannot read ${describeBackend(driver)} ${driver.families.join(" and ")}: ${read.error.message}`;
      const family = driver.families.length === 1 ? driver.families[0] : undefined;
      return { tables: [], failures: [{ backend: driver.backend, family, why }] };
    }),
  );
  return { tables: readings.flatMap(({ tables }) => tables), failures: readings.flatMap(({ failures }) => failures) };
}
