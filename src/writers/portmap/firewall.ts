import { attemptAsync } from "../../host/attempt.ts";
import type { Programs } from "../../host/programs.ts";
import { type Driver, describeTable, type ListScope, type RuleReading, type TableRules } from "../rules.ts";
import { type Drivers, findDrivers, type OtherModes } from "./drivers.ts";
import { FORWARD_CHAIN, forwardedAddress } from "./iptables/shapes.ts";

/** All backends as one. */
export interface Firewall {
  read(scope: ListScope): Promise<RuleReading>;
  /** The firewall plugin's rules, by table and pod address. `isWhole`: both are there, and packets get to them. */
  readForwardRules(): Promise<{ address: string; table: TableRules; isWhole: boolean }[]>;
  /**
   * One transaction for each table. Returns why, for each set of rules that was not made. With `isolate`, a batch that fails
   * is halved until the sets at fault stand alone, so that one of them does not keep all other stale rules in place.
   */
  remove(sets: TableRules[], isolate: boolean): Promise<Map<TableRules, string>>;
  /** Returns whether that changed anything. Every table gets its turn, even if one fails: a live pod may wait for it. */
  place(how: Placing, sets: TableRules[]): Promise<boolean>;
}

export type Placing = "putBack" | "reorder" | "restoreOrder";

const MOST_ISOLATING_BATCHES = 64;

export function openFirewall(programs: Programs, modes: OtherModes): Firewall {
  let found: Promise<Drivers> | undefined;
  const discover = () => (found ??= findDrivers(programs, modes));

  async function byDriver(sets: TableRules[]): Promise<[Driver, TableRules[]][]> {
    const { drivers } = await discover();
    const driverOf = (set: TableRules) => {
      const driver = drivers.find(({ backend, families }) => backend === set.backend && families.includes(set.family));
      if (!driver) throw new Error(`no installed program can change ${describeTable(set)}`);
      return driver;
    };
    return [...Map.groupBy(sets, driverOf)];
  }

  return {
    async read(scope) {
      const discovery = await attemptAsync(discover);
      if (!discovery.ok) return { tables: [], failures: [{ why: discovery.why }] };
      const reading = await readWith(discovery.value.drivers, scope);
      return { ...reading, failures: [...discovery.value.unreachable.map((why) => ({ why })), ...reading.failures] };
    },
    async readForwardRules() {
      const found = [];
      for (const { backend, families, readForwardRules } of (await discover()).drivers) {
        const [family = "ipv4"] = families;
        const { lines = [], isHooked = false } = (await readForwardRules?.()) ?? {};
        const rules = lines.map((text, index) => ({ chain: FORWARD_CHAIN, text, position: index + 1 }));
        for (const [address, own] of Map.groupBy(rules, ({ text }) => forwardedAddress(text)))
          if (address)
            found.push({ address, table: { backend, family, rules: own }, isWhole: isHooked && own.length > 1 });
      }
      return found;
    },
    async remove(sets, isolate) {
      const failures = new Map<TableRules, string>();
      let spare = isolate ? MOST_ISOLATING_BATCHES : 0;
      const removeBatch = async (driver: Driver, batch: TableRules[]): Promise<void> => {
        const removed = await attemptAsync(() => driver.remove(batch));
        if (removed.ok) return;
        if (batch.length === 1 || spare-- <= 0) {
          for (const set of batch) failures.set(set, removed.why);
          return;
        }
        await removeBatch(driver, batch.slice(0, batch.length >> 1));
        await removeBatch(driver, batch.slice(batch.length >> 1));
      };
      for (const [driver, batch] of await byDriver(sets)) await removeBatch(driver, batch);
      return failures;
    },
    async place(how, sets) {
      const outcomes = [];
      for (const [driver, batch] of await byDriver(sets)) outcomes.push(await attemptAsync(() => driver[how](batch)));
      for (const outcome of outcomes) if (!outcome.ok) throw new Error(outcome.why);
      return outcomes.some((outcome) => outcome.ok && outcome.value > 0);
    },
  };
}

export async function readWith(drivers: Driver[], scope: ListScope): Promise<RuleReading> {
  const readings = await Promise.all(
    drivers.map(async (driver): Promise<RuleReading> => {
      const read = await attemptAsync(() => driver.read(scope));
      if (read.ok) return { tables: read.value, failures: [] };
      const why = `cannot read ${driver.backend} ${driver.families.join(" and ")}: ${read.why}`;
      const family = driver.families.length === 1 ? driver.families[0] : undefined;
      return { tables: [], failures: [{ backend: driver.backend, family, why }] };
    }),
  );
  return { tables: readings.flatMap(({ tables }) => tables), failures: readings.flatMap(({ failures }) => failures) };
}
