import { familyOf } from "../../cni/address.ts";
import { chainFingerprint } from "../../cni/rule-names.ts";
import type { Programs } from "../../host/programs.ts";
import { type AttachmentRecord, addressesOf } from "../../store/record.ts";
import { readWith } from "../read.ts";
import { type Driver, type OwnRules, type RuleGroup, reachableForwards } from "../rules.ts";
import { nativeDrivers, selectedDrivers } from "./drivers.ts";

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
    return found.length;
  };
  const usable =
    (await lookWith(await selectedDrivers(programs))) +
    (seen.firewall ? 0 : await lookWith(await nativeDrivers(programs)));
  if (usable === 0) throw new Error("neither iptables nor nft is installed");
  return seen;
}
