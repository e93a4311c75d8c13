// The one look at the firewall that an ADD with ports always takes: the shared chain, and the pod's own.

import { familyOf, withoutPrefix } from "../cni/address.ts";
import { nativeDrivers, selectedDrivers } from "../firewall/drivers.ts";
import { chainFingerprint } from "../firewall/fingerprints.ts";
import { readWith } from "../firewall/firewall.ts";
import { type Driver, type RuleGroup, reachableForwards } from "../firewall/rules.ts";
import type { AttachmentRecord } from "../store/formats.ts";
import type { Session } from "./session.ts";

export interface Peek {
  own: RuleGroup[];
  others: RuleGroup[];
  /** Undefined if the pod has no rules. */
  firewall?: AttachmentRecord["firewall"];
  /** False if a table could not be read, so that the lack of a rule means nothing. */
  isComplete: boolean;
}

export async function peek(session: Session, record: AttachmentRecord): Promise<Peek> {
  const [programs, { outcome }] = [session.programs.blocking(), session];
  const fingerprint = chainFingerprint(record.network, record.id);
  const addresses = record.addresses.map(withoutPrefix);
  const families = addresses.map(familyOf);
  const isOwn = (group: RuleGroup) => (group.chain ? group.fingerprint === fingerprint : group.id === record.id);
  const seen: Peek = { own: [], others: [], isComplete: true };

  const lookWith = async (found: Driver[]) => {
    const drivers = found.filter((driver) => driver.families.some((family) => families.includes(family)));
    const { tables, failures } = await readWith(drivers, { depth: "peek", fingerprint });
    for (const group of tables.flatMap(({ groups }) => groups)) (isOwn(group) ? seen.own : seen.others).push(group);
    outcome.problems.push(...failures.map(({ why }) => why));
    seen.isComplete &&= failures.length === 0 && seen.own.every(({ doubts }) => doubts.length === 0);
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
