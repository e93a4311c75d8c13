// Chooses which of portmap's tables to read, for a sweep and for an ADD's listing of its own rules.

import { FAMILIES, familyOf } from "../../cni/address.ts";
import { chainFingerprint, DNAT_CHAIN } from "../../cni/rule-names.ts";
import type { Programs } from "../../host/programs.ts";
import { companionOf, hasIpv6, type Iptables, selectedIptables } from "../../netfilter/iptables/tools.ts";
import { hasTable, ifNftablesAnswers, isNftablesLoaded } from "../../netfilter/nf-tables.ts";
import { findTables, IPTABLES_MODES } from "../../netfilter/tables.ts";
import { type AttachmentRecord, addressesOf } from "../../store/record.ts";
import { type Driver, type Drivers, readWith } from "../driver.ts";
import type { OwnRules } from "../port-writer.ts";
import { type RuleGroup, reachableForwards } from "../rules.ts";
import { iptablesDriver } from "./iptables-driver.ts";
import { HOSTPORTS } from "./names.ts";
import { hasHostPortRules } from "./probe.ts";

/**
 * Finds drivers for the selected iptables mode and for nftables. The other iptables mode is added in a plugin call only
 * if it has port rules, and in a command whenever it is loaded.
 */
export async function findDrivers(programs: Programs, inPlugin: boolean): Promise<Drivers> {
  const drivers = await selectedDrivers(programs);
  const unreachable = [];
  const found = findTables({ entryChain: DNAT_CHAIN, nftTables: Object.values(HOSTPORTS) });
  const isLoaded = {
    "iptables-nft": isNftablesLoaded(),
    "iptables-legacy": found.nat.some(({ mode }) => mode === "iptables-legacy"),
  };
  for (const mode of IPTABLES_MODES) {
    if (!isLoaded[mode] || drivers.some(({ backend }) => backend === mode)) continue;
    const program = programs.find(mode);
    // A loaded legacy nat table suggests rules even if its program is missing. A loaded nf_tables does not, because
    // most nodes load it for other reasons.
    const isWanted = !inPlugin && (program || mode === "iptables-legacy");
    if (!isWanted && !hasHostPortRules(mode)) continue;
    if (program) drivers.push(...driversOf(programs, { mode, program }));
    else unreachable.push(`${mode} has a nat table, but is not installed`);
  }
  const native = await nativeDrivers(programs);
  if (native.length === 0 && found.nft.length > 0)
    unreachable.push("portmap's nftables table exists, but nft is not installed");
  // Without the iptables program, its rules can be ruled out only if the kernel has no nat table.
  if (drivers.length === 0 && ifNftablesAnswers(() => FAMILIES.some((family) => hasTable({ family, name: "nat" }))))
    unreachable.push("iptables is not installed");
  return { drivers: [...drivers, ...native], unreachable };
}

/** Looks in the iptables mode that portmap would use, and in nftables only if the pod has no rules there. */
export async function readOwnRules(programs: Programs, record: AttachmentRecord): Promise<OwnRules> {
  const fingerprint = chainFingerprint(record.network, record.id);
  const addresses = addressesOf(record);
  const families = addresses.map(familyOf);
  const isOwn = (group: RuleGroup) => (group.chain ? group.fingerprint === fingerprint : group.id === record.id);
  const seen: OwnRules = { own: [], others: [], failures: [] };

  const lookWith = async (found: Driver[]) => {
    const drivers = found.filter((driver) => driver.families.some((family) => families.includes(family)));
    const { tables, failures } = await readWith(drivers, { depth: "sharedChain", fingerprints: [fingerprint] });
    for (const group of tables.flatMap(({ groups }) => groups)) (isOwn(group) ? seen.own : seen.others).push(group);
    seen.failures.push(...failures.map(({ why }) => why));
    const [driver] = drivers;
    const forwards = reachableForwards(seen.own).filter(({ address }) => addresses.includes(address));
    if (driver && seen.own.length > 0) seen.firewall = { backend: driver.backend, program: driver.program, forwards };
  };
  const selected = await selectedDrivers(programs);
  await lookWith(selected);
  if (seen.firewall) return seen;
  const native = await nativeDrivers(programs);
  await lookWith(native);
  if (selected.length + native.length === 0) throw new Error("neither iptables nor nft is installed");
  return seen;
}

/** The drivers for the iptables mode that portmap would use. */
async function selectedDrivers(programs: Programs): Promise<Driver[]> {
  const selected = await selectedIptables(programs);
  return selected ? driversOf(programs, selected) : [];
}

async function nativeDrivers(programs: Programs): Promise<Driver[]> {
  const program = programs.find("nft");
  if (!program || !isNftablesLoaded()) return [];
  const { nftablesDriver } = await import("./nftables.ts");
  return [nftablesDriver(programs, program)];
}

function driversOf(programs: Programs, iptables: Iptables): Driver[] {
  const withIpv6 = hasIpv6() && programs.find(companionOf(programs, iptables, "ipv6", "restore"));
  return FAMILIES.filter((family) => family === "ipv4" || withIpv6).map((family) =>
    iptablesDriver(programs, iptables, family),
  );
}
