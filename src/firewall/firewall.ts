import { attemptAsync } from "../host/attempt.ts";
import type { Programs } from "../host/programs.ts";
import type { Cut } from "../store/formats.ts";
import { type Drivers, findDrivers } from "./drivers.ts";
import { type Driver, describeTable, type Reach, type RuleReading } from "./rules.ts";

/** All backends as one. */
export interface Firewall {
  read(reach: Reach): Promise<RuleReading>;
  /**
   * One transaction for each table. Returns why, for each cut that was not made. With `isolate`, a batch that fails
   * is halved until the cuts at fault stand alone, so that one of them does not keep all other stale rules in place.
   */
  remove(cuts: Cut[], isolate: boolean): Promise<Map<Cut, string>>;
  /** Returns whether any of the rules was absent. */
  putBack(cuts: Cut[]): Promise<boolean>;
}

const MOST_ISOLATING_BATCHES = 64;

export function openFirewall(programs: Programs, modes: "selected" | "both"): Firewall {
  let found: Promise<Drivers> | undefined;
  const discover = () => (found ??= findDrivers(programs, modes));

  async function byDriver(cuts: Cut[]): Promise<[Driver, Cut[]][]> {
    const { drivers } = await discover();
    const driverOf = (cut: Cut) => {
      const driver = drivers.find(({ backend, families }) => backend === cut.backend && families.includes(cut.family));
      if (!driver) throw new Error(`no installed program can change ${describeTable(cut)}`);
      return driver;
    };
    return [...Map.groupBy(cuts, driverOf)];
  }

  return {
    async read(reach) {
      const discovery = await attemptAsync(discover);
      if (!discovery.ok) return { tables: [], failures: [{ why: discovery.why }] };
      const reading = await readWith(discovery.value.drivers, reach);
      return { ...reading, failures: [...discovery.value.unreachable.map((why) => ({ why })), ...reading.failures] };
    },
    async remove(cuts, isolate) {
      const failures = new Map<Cut, string>();
      let spare = isolate ? MOST_ISOLATING_BATCHES : 0;
      const removeBatch = async (driver: Driver, batch: Cut[]): Promise<void> => {
        const removed = await attemptAsync(() => driver.remove(batch));
        if (removed.ok) return;
        if (batch.length === 1 || spare-- <= 0) {
          for (const cut of batch) failures.set(cut, removed.why);
          return;
        }
        await removeBatch(driver, batch.slice(0, batch.length >> 1));
        await removeBatch(driver, batch.slice(batch.length >> 1));
      };
      for (const [driver, batch] of await byDriver(cuts)) await removeBatch(driver, batch);
      return failures;
    },
    async putBack(cuts) {
      // Every table gets its turn, even if one fails: these may be a live pod's rules.
      const outcomes = [];
      for (const [driver, batch] of await byDriver(cuts))
        outcomes.push(await attemptAsync(() => driver.putBack(batch)));
      for (const outcome of outcomes) if (!outcome.ok) throw new Error(outcome.why);
      return outcomes.some((outcome) => outcome.ok && outcome.value > 0);
    },
  };
}

export async function readWith(drivers: Driver[], reach: Reach): Promise<RuleReading> {
  const readings = await Promise.all(
    drivers.map(async (driver): Promise<RuleReading> => {
      const read = await attemptAsync(() => driver.read(reach));
      if (read.ok) return { tables: read.value, failures: [] };
      const why = `cannot read ${driver.backend} ${driver.families.join(" and ")}: ${read.why}`;
      return { tables: [], failures: [{ backend: driver.backend, why }] };
    }),
  );
  return { tables: readings.flatMap(({ tables }) => tables), failures: readings.flatMap(({ failures }) => failures) };
}
