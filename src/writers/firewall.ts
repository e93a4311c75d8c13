import { FORWARD_CHAIN } from "../cni/rule-names.ts";
import { distinct, once } from "../host/collections.ts";
import { attemptAsync, type Failure, unwrap } from "../host/failure.ts";
import type { Programs } from "../host/programs.ts";
import { WRITER_NAMES, type WriterName } from "../store/record.ts";
import type { Firewall } from "./port-writer.ts";
import { WRITERS } from "./port-writers.ts";
import { forwardedAddress } from "./portmap/iptables/shapes.ts";
import { readWith } from "./read.ts";
import { type Driver, describeTable, type TableRules } from "./rules.ts";

const MOST_ISOLATING_BATCHES = 64;

export function openFirewall(programs: Programs, inPlugin: boolean): Firewall {
  const pluginDrivers = once(() => WRITERS.portmap.findDrivers(programs, { inPlugin, isThorough: false }));
  /** A runtime's are found afresh each time, since it makes its tables when it first needs them. */
  const driversOf = (writer: WriterName, isThorough: boolean) =>
    WRITERS[writer].isPlugin ? pluginDrivers() : WRITERS[writer].findDrivers(programs, { inPlugin, isThorough });

  async function byDriver(sets: TableRules[]): Promise<[Driver, TableRules[]][]> {
    const writers = distinct(sets.map(({ writer }) => writer));
    const found = (await Promise.all(writers.map((writer) => driversOf(writer, true)))).flatMap(
      ({ drivers }) => drivers,
    );
    const driverOf = (set: TableRules) => {
      const driver = found.find(
        ({ writer, backend, families }) =>
          writer === set.writer && backend === set.backend && families.includes(set.family),
      );
      if (!driver) throw new Error(`no installed program can change ${describeTable(set)}`);
      return driver;
    };
    return [...Map.groupBy(sets, driverOf)];
  }

  return {
    async read(scope) {
      const writers = WRITER_NAMES.filter((writer) => !inPlugin || WRITERS[writer].usesCni);
      const discovery = await attemptAsync(async () => {
        const found = [];
        // In turn, since each may have a whole legacy table copied.
        for (const writer of writers) found.push(await driversOf(writer, scope.depth === "table"));
        return found;
      });
      if (!discovery.ok) return { tables: [], failures: [{ why: discovery.error.message }] };
      const reading = await readWith(
        discovery.value.flatMap(({ drivers }) => drivers),
        scope,
      );
      const unreachable = discovery.value.flatMap((found) => found.unreachable.map((why) => ({ why })));
      return { ...reading, failures: [...unreachable, ...reading.failures] };
    },
    async readForwardRules() {
      const found = [];
      for (const { writer, backend, families, readForwardRules } of (await pluginDrivers()).drivers) {
        const [family = "ipv4"] = families;
        const { lines = [], isHooked = false } = (await readForwardRules?.()) ?? {};
        const rules = lines.map((text, index) => ({ chain: FORWARD_CHAIN, text, position: index + 1 }));
        for (const [address, own] of Map.groupBy(rules, ({ text }) => forwardedAddress(text)))
          if (address)
            found.push({
              address,
              table: { writer, backend, family, rules: own },
              isWhole: isHooked && own.length > 1,
            });
      }
      return found;
    },
    async remove(sets, isolate) {
      const failures = new Map<TableRules, Failure>();
      let spare = isolate ? MOST_ISOLATING_BATCHES : 0;
      const removeBatch = async (driver: Driver, batch: TableRules[]): Promise<void> => {
        const removed = await attemptAsync(() => driver.remove(batch));
        if (removed.ok) return;
        if (batch.length === 1 || spare-- <= 0) {
          for (const set of batch) failures.set(set, removed.error);
          return;
        }
        await removeBatch(driver, batch.slice(0, batch.length >> 1));
        await removeBatch(driver, batch.slice(batch.length >> 1));
      };
      for (const [driver, batch] of await byDriver(sets)) await removeBatch(driver, batch);
      return failures;
    },
    async place(how, sets) {
      const results = [];
      for (const [driver, batch] of await byDriver(sets))
        results.push(await attemptAsync(async () => ((await driver[how](batch)) > 0 ? batch : [])));
      return results.flatMap(unwrap);
    },
  };
}
