import { FAMILIES } from "../../cni/address.ts";
import type { Programs } from "../../host/programs.ts";
import { companionOf, hasIpv6, hasLegacyNat, type Iptables, selectedIptables } from "../../netfilter/iptables/tools.ts";
import { hasTable, ifNftablesAnswers, isNftablesLoaded, type TableName } from "../../netfilter/nf-tables.ts";
import type { DriverSearch } from "../port-writer.ts";
import type { Driver, Drivers } from "../rules.ts";
import { iptablesDriver } from "./iptables/driver.ts";
import { HOSTPORTS } from "./nftables/names.ts";
import { hasHostPortRules } from "./probe.ts";

/** The iptables mode that portmap would use, which is the first that a plugin call looks at. */
export async function selectedDrivers(programs: Programs): Promise<Driver[]> {
  const selected = await selectedIptables(programs);
  return selected ? driversOf(programs, selected) : [];
}

export async function nativeDrivers(programs: Programs): Promise<Driver[]> {
  const program = programs.find("nft");
  if (!program || !isNftablesLoaded()) return [];
  const { nftablesDriver } = await import("./nftables/driver.ts");
  return [nftablesDriver(programs, program)];
}

/** Beside the selected iptables mode, a plugin call takes one that has port rules, and a command any that is loaded. */
export async function findDrivers(programs: Programs, { inPlugin }: DriverSearch): Promise<Drivers> {
  const drivers = await selectedDrivers(programs);
  const unreachable = [];
  const isLoaded = { "iptables-nft": isNftablesLoaded(), "iptables-legacy": FAMILIES.some(hasLegacyNat) };
  for (const mode of ["iptables-nft", "iptables-legacy"] as const) {
    if (!isLoaded[mode] || drivers.some(({ backend }) => backend === mode)) continue;
    const program = programs.find(mode);
    // Most nodes load nf_tables for something else, but a legacy nat table is there for its rules.
    const isWanted = !inPlugin && (program || mode === "iptables-legacy");
    if (!isWanted && !hasHostPortRules(mode)) continue;
    if (program) drivers.push(...driversOf(programs, { mode, program }));
    else unreachable.push(`${mode} has a nat table, but is not installed`);
  }
  const native = await nativeDrivers(programs);
  if (native.length === 0 && hasAny(Object.values(HOSTPORTS)))
    unreachable.push("portmap's nftables table exists, but nft is not installed");
  // A node without iptables has none of its rules only if the kernel has no table for them.
  if (drivers.length === 0 && hasAny(FAMILIES.map((family) => ({ family, name: "nat" }))))
    unreachable.push("iptables is not installed");
  return { drivers: [...drivers, ...native], unreachable };
}

const hasAny = (tables: TableName[]) => ifNftablesAnswers(() => tables.some(hasTable)) === true;

function driversOf(programs: Programs, iptables: Iptables): Driver[] {
  const withIpv6 = hasIpv6() && programs.find(companionOf(programs, iptables, "ipv6", "restore"));
  return FAMILIES.filter((family) => family === "ipv4" || withIpv6).map((family) =>
    iptablesDriver(programs, iptables, family),
  );
}
