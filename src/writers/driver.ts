// A driver lists and changes one writer's rules in one backend. firewall.ts puts all drivers behind one interface.

import type { Family } from "../cni/address.ts";
import { attemptAsync, type Failure } from "../host/failure.ts";
import type { Backend } from "../store/record.ts";
import { describeBackend, type RuleReading, type Table, type TableRules } from "./rules.ts";

export interface ListScope {
  /**
   * `sharedChain` follows no jump. `hostports` adds what that chain leads to, and `withMasquerade` the ways into it and
   * ipMasq's rules. `table` lists everything, which takes seconds beside kube-proxy.
   */
  depth: "sharedChain" | "hostports" | "withMasquerade" | "table";
  /** Owners whose chains are listed even if nothing jumps to them. */
  fingerprints?: string[];
}

/** One way to reach one writer's rules. */
export interface Driver extends Writes {
  writer: string;
  backend: Backend;
  families: readonly Family[];
  program: string;
  read(scope: ListScope): Promise<Table[]>;
  /** The lines of the firewall plugin's chain, which only iptables has, and whether packets get there. */
  readForwardRules?(): Promise<{ lines: string[]; isHooked: boolean }>;
}

export interface Writes {
  /** All or nothing. */
  remove(sets: TableRules[]): Promise<unknown>;
  /** Adds those of the rules that are absent. These three return how many writes that took. */
  putBack(sets: TableRules[]): Promise<number>;
  /** Makes the moves of a reorder, all or none. */
  reorder(sets: TableRules[]): Promise<number>;
  /** Reverses what is left of them. */
  restoreOrder(sets: TableRules[]): Promise<number>;
}

export interface Drivers {
  drivers: Driver[];
  /** Tables that may hold rules but that no installed program can read. */
  unreachable: string[];
}

/** One table that cannot be read does not hide the others. */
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

export type Placing = "putBack" | "reorder" | "restoreOrder";

/** All writers and backends as one. */
export interface Firewall {
  read(scope: ListScope): Promise<RuleReading>;
  /** The firewall plugin's rules, by table and pod address. `isWhole`: both are there, and packets get to them. */
  readForwardRules(): Promise<{ address: string; table: TableRules; isWhole: boolean }[]>;
  /**
   * One transaction for each table. Returns why, for each set of rules that was not made. With `isolate`, a batch that fails
   * is halved until the sets at fault stand alone, so that one of them does not keep all other stale rules in place.
   */
  remove(sets: TableRules[], isolate: boolean): Promise<Map<TableRules, Failure>>;
  /** Returns the sets of each table that changed. Every table gets its turn, even if one fails: a live pod may wait for it. */
  place(how: Placing, sets: TableRules[]): Promise<TableRules[]>;
}
