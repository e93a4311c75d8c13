// Implements `Firewall`: finds the drivers of every writer, and sends each read or change to the right ones.

import { existsSync } from "node:fs";
import { FORWARD_CHAIN } from "../cni/rule-names.ts";
import { distinct, once } from "../host/collections.ts";
import { attemptAsync, type Failure, unwrap } from "../host/failure.ts";
import type { Programs } from "../host/programs.ts";
import { openTable } from "../netfilter/iptables/restore.ts";
import { iptablesIn } from "../netfilter/iptables/tools.ts";
import { findTables } from "../netfilter/tables.ts";
import { type Driver, type Drivers, type Firewall, readWith } from "./driver.ts";
import type { PortWriter } from "./port-writer.ts";
import { forwardedAddress } from "./portmap/iptables.ts";
import { describeTable, type TableRules } from "./rules.ts";
import { PORT_PLUGIN, WRITERS, writerOf } from "./writers.ts";

const MAX_BATCH_SPLITS = 64;

export function openFirewall(programs: Programs, inPlugin: boolean): Firewall {
  const pluginDrivers = once(() => PORT_PLUGIN.findDrivers(programs, inPlugin));
  /** A runtime's drivers are not cached, because it creates its tables only when it first needs them. */
  const driversOf = (writer: PortWriter, isThorough: boolean) =>
    writer === PORT_PLUGIN ? pluginDrivers() : findRuntimeDrivers(writer, programs, isThorough);

  async function byDriver(sets: TableRules[]): Promise<[Driver, TableRules[]][]> {
    const writers = distinct(sets.map(writerOf));
    const found = await Promise.all(writers.map((writer) => driversOf(writer, true)));
    const candidates = found.flatMap(({ drivers }) => drivers);
    const driverOf = (set: TableRules) => {
      const driver = candidates.find(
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
      const writers = WRITERS.filter(({ usesCni }) => usesCni || !inPlugin);
      const discovery = await attemptAsync(async () => {
        const found = [];
        // One at a time, because each may copy a whole legacy table.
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
        for (const [address, forAddress] of Map.groupBy(rules, ({ text }) => forwardedAddress(text)))
          if (address)
            found.push({
              address,
              table: { writer, backend, family, rules: forAddress },
              isWhole: isHooked && forAddress.length > 1,
            });
      }
      return found;
    },
    async remove(sets, isolate) {
      const failures = new Map<TableRules, Failure>();
      let splitsLeft = isolate ? MAX_BATCH_SPLITS : 0;
      const removeBatch = async (driver: Driver, batch: TableRules[]): Promise<void> => {
        const removed = await attemptAsync(() => driver.remove(batch));
        if (removed.ok) return;
        if (batch.length === 1 || splitsLeft-- <= 0) {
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

/**
 * Finds the drivers of a writer other than portmap. The kernel can only copy a legacy table whole, so if the writer has
 * not run since the boot, only a thorough search looks there.
 */
async function findRuntimeDrivers(writer: PortWriter, programs: Programs, isThorough: boolean): Promise<Drivers> {
  const { name, entryChain, runDir = "/" } = writer;
  const { nat, nft } = findTables(writer);
  const found: Drivers = { drivers: [], unreachable: [] };
  for (const { mode, family } of nat) {
    const isLegacy = mode === "iptables-legacy";
    if (isLegacy && !isThorough && !existsSync(runDir)) continue;
    const iptables = await iptablesIn(programs, mode);
    // A legacy table that no program can read is already reported with portmap's drivers.
    if (!iptables && !isLegacy) found.unreachable.push(`${name} has rules in ${mode}, which is not installed`);
    if (!iptables) continue;
    if (isLegacy) {
      const listing = await openTable(programs, iptables, family, "nat").list([entryChain]);
      if (!listing.has(entryChain)) continue;
    }
    found.drivers.push((await writer.load()).iptablesDriver(programs, iptables, family));
  }
  if (nft.length === 0) return found;
  const program = programs.find("nft");
  const driver = program && (await writer.load()).nftablesDriver?.(programs, program);
  if (driver) found.drivers.push(driver);
  else found.unreachable.push(`${name}'s nftables table exists, but nft is not installed`);
  return found;
}
