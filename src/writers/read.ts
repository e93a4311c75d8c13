import { attemptAsync } from "../host/failure.ts";
import { type Driver, describeBackend, type ListScope, type RuleReading } from "./rules.ts";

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
